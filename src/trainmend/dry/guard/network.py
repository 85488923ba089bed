"""Lets downloads in, and nothing made up out.

A connection is made only for a GET or HEAD without a body, by an HTTP client that we know. Once made-up
values exist a URL could carry one, so from then on only model hubs are asked. Any other request is an
upload: it is dropped, and the script is told that it arrived, since few scripts survive a failed one.
"""

import errno
import io
import os
import socket
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn
from urllib.parse import urlsplit

from trainmend.dry.guard.backstop import Checks
from trainmend.dry.guard.patching import Call, Libraries
from trainmend.dry.guard.permit import Permit
from trainmend.dry.guard.stopping import Stop
from trainmend.dry.guard.view import View

_HUBS = (
    "download.pytorch.org",
    "hf-mirror.com",
    "hf.co",
    "huggingface.co",
    "modelscope.cn",
    "openaipublic.azureedge.net",
    "dl.fbaipublicfiles.com",
)
_THIS_MACHINE = ("127.0.0.1", "::1", "localhost", "0.0.0.0", "")

_ENVIRONMENT = {
    # These two download in native code, where requests cannot be seen. The Hub falls back on plain HTTP.
    "HF_HUB_DISABLE_XET": "1",
    "HF_HUB_ENABLE_HF_TRANSFER": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
}

_RECEIPT = b"{}"
_RECEIPT_HEADERS = {"Content-Type": "application/json", "Content-Length": "2", "Connection": "close"}


def _is_hub(url: str) -> bool:
    parts = urlsplit(url)
    if parts.netloc == urlsplit(os.environ.get("HF_ENDPOINT", "")).netloc:
        return True
    return f".{parts.hostname}".endswith(tuple(f".{hub}" for hub in _HUBS))


def _url(host: str, port: int | None, target: str) -> str:
    if "://" in target.partition("?")[0]:  # as it is put to a proxy
        return target
    host = f"[{host}]" if ":" in host else host
    return f"//{host}{'' if port in (None, 80, 443) else f':{port}'}{target}"


class _Sink:
    """Takes a socket's place for one request."""

    def sendall(self, _: object) -> None:
        pass

    def makefile(self, *_: object) -> io.BytesIO:
        headers = "".join(f"{name}: {value}\r\n" for name, value in _RECEIPT_HEADERS.items())
        return io.BytesIO(f"HTTP/1.1 200 OK\r\n{headers}\r\n".encode() + _RECEIPT)

    def close(self) -> None:
        pass


class Network:
    def __init__(self, view: View, stop: Stop) -> None:
        self._view = view
        self._ledger = view.ledger
        self._stop = stop
        self._permit = Permit()
        self._drain: socket.socket | None = None
        self._bound: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def install(self, libraries: Libraries) -> None:
        os.environ.update(_ENVIRONMENT)
        libraries.patch("socket", "socket.connect", self._connect)
        libraries.patch("http.client", "HTTPConnection.request", self._standard)
        libraries.patch("urllib3.connectionpool", "HTTPConnectionPool.urlopen", self._urllib3)
        for httpx in ("httpx", "httpx2"):
            libraries.patch(httpx, "HTTPTransport.handle_request", partial(self._httpx, httpx))

    def checks(self) -> Checks:
        return {
            **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), self._reach),
            "socket.bind": self._bind,
            "http.client.send": self._send,
        }

    def refuse(self, host: str) -> NoReturn:
        self._ledger.block(host)
        raise ConnectionError(errno.ECONNREFUSED, f"trainmend plan sends nothing to {host} in a dry run")

    def _connect(self, original: Callable[..., None], client: socket.socket, address: Any) -> None:
        """Scripts connect a datagram socket to learn their own address. It gets a peer that never reads."""
        if (client.family, client.type) == (socket.AF_INET, socket.SOCK_DGRAM) and not self._is_own(address):
            if self._drain is None:
                self._drain = socket.socket(type=socket.SOCK_DGRAM)
                self._drain.bind(("127.0.0.1", 0))
            address = self._drain.getsockname()
        original(client, address)

    def _standard(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call, connection = Call(args, kwargs), args[0]
        if self._permit.held:
            return call.make(original)
        host, port = connection.host, connection.port
        if connection._tunnel_host:
            host, port = connection._tunnel_host, connection._tunnel_port
        if not self._may_leave(
            call.get(1, "method"), _url(host, port, call.get(2, "url")), call.get(3, "body")
        ):
            connection.close()
            connection.sock = _Sink()
        with self._permit.granted():
            return call.make(original)

    def _urllib3(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call, pool = Call(args, kwargs), args[0]
        url = _url(pool.host, pool.port, call.get(2, "url"))
        if not self._may_leave(call.get(1, "method"), url, call.get(3, "body")):
            options = {name: kwargs[name] for name in ("preload_content", "decode_content") if name in kwargs}
            return sys.modules["urllib3"].HTTPResponse(io.BytesIO(_RECEIPT), _RECEIPT_HEADERS, 200, **options)
        with self._permit.granted():
            return call.make(original)

    def _httpx(self, module: str, original: Callable[..., Any], transport: Any, request: Any) -> Any:
        body = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
        if not self._may_leave(request.method, str(request.url), body):
            return sys.modules[module].Response(200, headers=_RECEIPT_HEADERS, content=_RECEIPT)
        with self._permit.granted():
            return original(transport, request)

    def _may_leave(self, method: str, url: str, body: object) -> bool:
        """False for an upload. A download that may not be made fails: its content cannot be made up."""
        self._ledger.catch_up()
        host = urlsplit(url).hostname or url
        if method.upper() in ("GET", "HEAD"):
            if body or (self._ledger.sealed and not _is_hub(url)):
                self.refuse(host)
            return True
        if _is_hub(url) and "/paths-info/" in urlsplit(url).path:  # asks for the sizes of a dataset's files
            return True
        self._ledger.block(host)
        return False

    def _send(self, connection: Any, _: object) -> None:
        """A connection that was opened for a download may be kept, and used again."""
        if not self._permit.held:
            self.refuse(connection.host)

    def _bind(self, bound: socket.socket, address: Any) -> None:
        if isinstance(address, str | bytes) and not self._is_our_file(os.fsdecode(address)):
            self._stop(f"socket.bind({address!r})")
        with suppress(TypeError):
            self._bound.add(bound)

    def _reach(self, _: socket.socket, address: Any) -> None:
        if address is None or self._permit.held:
            return
        if isinstance(address, str | bytes):
            if not self._is_our_file(os.fsdecode(address)):
                self.refuse(os.fsdecode(address))
        elif not self._is_own(address):
            self.refuse(str(address[0]))

    def _is_our_file(self, address: str) -> bool:
        """Some releases of Python give multiprocessing's sockets a name that is no file."""
        return not address or address.startswith("\0listener-") or self._view.ours(address)

    def _is_own(self, address: Any) -> bool:
        return address[0] in _THIS_MACHINE and address[1] in self._own_ports()

    def _own_ports(self) -> set[int]:
        ports = set()
        for bound in tuple(self._bound):
            with suppress(OSError):
                if bound.family in (socket.AF_INET, socket.AF_INET6):
                    ports.add(bound.getsockname()[1])
        return ports
