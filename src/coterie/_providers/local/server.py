"""The child's main program: get the weights, serve them, and end when the parent does."""

import ctypes
import http.client
import json
import os
import secrets
import signal
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NoReturn

from coterie._foundation.errors import ConfigError, ModelError
from coterie._providers.local import names, pipe
from coterie._providers.local.settings import PARALLEL_REQUESTS, LocalSettings

_STANDARD_INPUT = 0
_PROPERTIES_TIMEOUT = 60


def main(name: str) -> NoReturn:
    """Serve a model until the parent ends. If that fails, tell the parent why and exit."""
    _exit_with_parent()
    try:
        _serve(name)
    except (ConfigError, ModelError) as error:
        pipe.send(pipe.StartFailed(error.message, is_config_error=isinstance(error, ConfigError)))
    except Exception as error:
        # The parent quotes the last line of the log, so the error must be on one line.
        print(f"{type(error).__name__}: {error}".replace("\n", " "), flush=True)
    os._exit(1)


def _exit_with_parent() -> None:
    """Arrange to exit when standard input closes, which happens even if the parent is killed."""
    # The pipe is moved off descriptor 0, because on Windows a pending read there blocks loading libraries.
    parent_pipe = os.dup(_STANDARD_INPUT)
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STANDARD_INPUT)

    if sys.platform != "win32":
        import fcntl

        # llama.cpp holds the GIL while it loads, which can take minutes, and no Python runs meanwhile.
        # So the pipe is also set to raise a signal, whose handler is C's own _exit.
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGIO, libc._exit)
        with suppress(OSError):
            fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)

    def exit_when_pipe_closes() -> None:
        try:
            os.read(parent_pipe, 1)
        finally:
            os._exit(0)  # An orderly exit crashes in llama.cpp's destructors if a request is in flight.

    threading.Thread(target=exit_when_pipe_closes, daemon=True).start()


def _serve(name: str) -> None:
    settings = LocalSettings.read()
    # llama.cpp is imported first, because a download would be of no use without it.
    llama = _import_llama()
    from coterie._providers.local import weights

    source = names.parse_name(name)
    gguf_file = weights.obtain_gguf(source, settings.cache)
    if gguf_file != source and gguf_file.is_relative_to(settings.cache / "models"):
        advice = f"Delete {gguf_file.parent} to fetch it again, or upgrade xllamacpp for a newer model."
    else:
        advice = "Check that it is a whole GGUF file of a chat model, or upgrade xllamacpp for a newer model."
    pipe.send(pipe.Loading(str(gguf_file), advice))

    key = secrets.token_urlsafe(32)
    server = llama.Server(_server_parameters(llama, gguf_file, key, settings))
    properties = _fetch_properties(server.listening_address, key)
    pipe.send(
        pipe.LocalServer(
            url=f"{server.listening_address}/v1",
            key=key,
            supports_tools=bool(properties.get("chat_template_caps", {}).get("supports_tools")),
            context=properties["default_generation_settings"]["n_ctx"],
        )
    )
    # The server has threads of its own, so this one only has to stay alive.
    threading.Event().wait()


def _import_llama() -> Any:
    try:
        import xllamacpp
    except (ImportError, OSError) as error:
        if "libgomp" in str(error):
            raise ModelError(
                "llama.cpp needs the system's OpenMP library, libgomp. "
                "Install it with: apt-get install libgomp1 (or dnf install libgomp)"
            ) from None
        raise ModelError(f"llama.cpp cannot be imported ({error}). Reinstall xllamacpp.") from None
    return xllamacpp


def _server_parameters(llama: Any, gguf_file: Path, key: str, settings: LocalSettings) -> Any:
    params = llama.CommonParams()
    params.model.path = str(gguf_file)
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]  # Without a key, any local user or web page could use the server.
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = 1
    params.n_ctx = settings.context
    params.n_parallel = PARALLEL_REQUESTS
    params.kv_unified = True  # One call may then take the whole context, and not just its share.
    params.cache_ram_mib = 1024
    params.cpuparams.n_threads = settings.threads
    params.cpuparams_batch.n_threads = settings.threads
    return params


def _fetch_properties(address: str, key: str) -> Any:
    """Return what the running server says of its model."""
    # urllib is avoided, because it would send this through any proxy that the environment names.
    host = address.removeprefix("http://")
    with closing(http.client.HTTPConnection(host, timeout=_PROPERTIES_TIMEOUT)) as connection:
        connection.request("GET", "/props", headers={"Authorization": f"Bearer {key}"})
        return json.load(connection.getresponse())


if __name__ == "__main__":
    main(sys.argv[1])
