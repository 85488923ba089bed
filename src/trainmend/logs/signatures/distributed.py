"""Ranks that could not meet, talk or agree."""

from trainmend.facts import Kind
from trainmend.logs.signatures.signature import Signature

SIGNATURES = (
    Signature(
        "collectives-differ",
        Kind.COLLECTIVES_DIFFER,
        (
            "Detected mismatch between collectives",
            "DDP expects same model across all ranks",
            "appears not to match sizes of the same param in process",
            "op.preamble.length <= op.nbytes",
        ),
    ),
    Signature(
        "unused-parameters",
        Kind.UNUSED_PARAMETERS,
        (
            "Expected to have finished reduction in the prior iteration",
            "Please set find_unused_parameters=True",
        ),
    ),
    Signature(
        "collective-timed-out",
        Kind.COLLECTIVE_TIMED_OUT,
        ("Watchdog caught collective operation timeout", "ms for recv operation", "ms for send operation"),
    ),
    Signature(
        "port-in-use",
        Kind.PORT_IN_USE,
        ("Address already in use", "address already in use"),
        unless=r"\[W|Warning",
    ),
    Signature(
        "rendezvous-failed",
        Kind.RENDEZVOUS_FAILED,
        (
            "RendezvousTimeoutError",
            "RendezvousConnectionError",
            "client socket has timed out",
            "Timed out initializing process group",
            "seconds waiting for clients",
            "using env:// rendezvous",
            "Default process group has not been initialized",
            "Topology build timed out",
            "Barrier_id: PjRT_Client_Connect",
        ),
    ),
    Signature(
        "transport-failed",
        Kind.TRANSPORT_FAILED,
        (
            "ncclSystemError",
            "unhandled system error",
            "no socket interface found",
            "NET/IB : Got completion",
            "Call to ibv_",
            "socketStartConnect: Connect to",
            "Gloo connectFullMesh failed",
        ),
    ),
    Signature(
        "wrong-device-index",
        Kind.WRONG_DEVICE_INDEX,
        ("Duplicate GPU detected", "invalid device ordinal", "AssertionError: Invalid device id"),
    ),
    Signature(
        "reader-failed",
        Kind.READER_FAILED,
        ("Blocking queue is killed", "Pin memory thread exited unexpectedly"),
    ),
    Signature(
        "worker-vanished",
        Kind.READER_FAILED,
        (") exited unexpectedly", "workers exit unexpectedly"),
        says={"vanished": "yes"},
    ),
    Signature(
        "peer-failed",
        Kind.PEER_FAILED,
        (
            "ChildFailedError",
            "Connection closed by peer",
            "Connection reset by peer",
            "ncclRemoteError",
            "NCCL communicator was aborted",
            "Horovod has been shut down",
            "BrokenPipeError",
            "returned non-zero exit status",
            "ProcessExitedException",
        ),
    ),
)
