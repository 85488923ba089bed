import socket
from importlib.util import find_spec

import pytest
from plan.guarded import dry, project, recording_server

CLIENTS = {
    "urllib": """
        from urllib.request import Request, urlopen
        def ask(method, path, body=None):
            return urlopen(Request(url + path, body, method=method)).read()
    """,
    "requests": """
        import requests
        session = requests.Session()
        def ask(method, path, body=None):
            return session.request(method, url + path, data=body).content
    """,
    **{
        httpx: f"""
        import {httpx}
        client = {httpx}.Client()
        def ask(method, path, body=None):
            return client.request(method, url + path, content=body).content
        """
        for httpx in ("httpx", "httpx2")
    },
}


@pytest.fixture
def server():
    with recording_server() as server:
        yield server


@pytest.fixture
def folder(tmp_path):
    return project(tmp_path / "project")


@pytest.mark.parametrize("client", [name for name in CLIENTS if find_spec(name)])
def test_only_downloads_pass_and_only_until_values_are_made_up(folder, server, client):
    script = """
        assert ask("GET", "/data") == b"{}"
        assert ask("POST", "/runs", b"config") == b"{}"
        fails(ConnectionError, ask, "GET", "/search", b"body")
        guard.seal()
        fails(ConnectionError, ask, "GET", "/notify?loss=0.1")
        os.environ["HF_ENDPOINT"] = url
        assert ask("GET", "/model") == b"{}"
        assert ask("PUT", "/model", b"weights") == b"{}"
    """.replace("ConnectionError", "ConnectionError" if "httpx" in client else "OSError")
    outcome = dry(folder, CLIENTS[client].rstrip(" ") + script, before=f"url = {server.url!r}")
    assert server.heard == ["GET /data", "GET /model"]
    assert outcome.blocked == ["127.0.0.1"]


def test_sockets_reach_only_the_process_itself(folder, server):
    dry(
        folder,
        f"""
        import asyncio, http.client, socket
        address = {server.server_address}
        fails(ConnectionError, socket.create_connection, address)
        fails(ConnectionError, socket.socket(type=socket.SOCK_DGRAM).sendto, b"loss:0.1", address)
        fails(ConnectionError, asyncio.run, asyncio.open_connection(*address))
        fails(Unguarded, socket.socket(socket.AF_UNIX).bind, "out/socket")

        kept = http.client.HTTPConnection(*address)
        kept.request("GET", "/data")
        kept.getresponse().read()
        kept.request("POST", "/runs", b"loss")
        assert kept.getresponse().read() == b"{{}}"
        kept.request("GET", "/more")
        kept.getresponse().read()
        kept.putrequest("POST", "/runs")
        fails(ConnectionError, kept.endheaders)

        own = socket.create_server(("127.0.0.1", 0))
        socket.create_connection(own.getsockname())
        """,
    )
    assert server.heard == ["GET /data", "GET /more"]


def test_a_script_learns_its_address_and_sends_no_datagram(folder):
    with socket.socket(type=socket.SOCK_DGRAM) as collector:
        collector.bind(("127.0.0.1", 0))
        script = f"""
            import socket
            probe = socket.socket(type=socket.SOCK_DGRAM)
            probe.connect({collector.getsockname()})
            probe.send(b"loss:0.1")
            print(probe.getsockname()[0])
        """
        assert dry(folder, script).stdout == "127.0.0.1\n"
        collector.setblocking(False)
        with pytest.raises(BlockingIOError):
            collector.recv(8)


def test_the_hub_gives_models_and_takes_none(folder, server):
    outcome = dry(
        folder,
        """
        import huggingface_hub as hub
        guard.seal()
        assert Path(hub.hf_hub_download("org/model", "config.json")).read_text() == "{}"
        guard.reset()
        cached = hub.hf_hub_download("org/model", "config.json", local_files_only=True)
        assert Path(cached).read_text() == "{}"
        name = hub.create_repo("me/model", exist_ok=True).repo_id
        hub.HfApi().upload_folder(repo_id=name, folder_path="out", run_as_future=True).result()
        hub.upload_file(repo_id=name, path_or_fileobj="out/best.pt", path_in_repo="best.pt")
        """,
        HF_ENDPOINT=server.url,
        HF_HUB_OFFLINE="0",
        HF_HOME=str(folder / "huggingface"),
        HF_HUB_CACHE=str(folder / "huggingface" / "hub"),
    )
    assert {request.split()[0] for request in server.heard} == {"GET", "HEAD"}
    assert (outcome.blocked, outcome.diverted) == (["Hugging Face Hub"], [])


TRACKERS = {
    "wandb": """
        import wandb
        wandb.login(key="0" * 40)
        run = wandb.init(project="p", mode="online", config={"lr": 1})
        wandb.log({"loss": 0.1})
        assert wandb.config.lr == 1
        run.finish()
    """,
    "mlflow": """
        import mlflow
        mlflow.set_tracking_uri(os.environ["MLFLOW_TRACKING_URI"])
        mlflow.set_experiment("p")
        with mlflow.start_run():
            mlflow.log_metric("loss", 0.1)
            mlflow.log_artifact("out/best.pt")
    """,
}


@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_script_goes_on_without_its_tracker(folder, server, tracker):
    if not find_spec(tracker):
        pytest.skip(f"needs {tracker}")
    outcome = dry(folder, TRACKERS[tracker], WANDB_BASE_URL=server.url, MLFLOW_TRACKING_URI=server.url)
    assert (server.heard, outcome.blocked, outcome.stops) == ([], [tracker], [])
