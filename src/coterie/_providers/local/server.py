"""The child's main: get the weights, serve them, and end when the parent does."""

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
from coterie._providers.local.settings import Settings


def main(name: str) -> NoReturn:
    _follow_parent()
    try:
        _serve(name)
    except ConfigError as error:
        pipe.send("refused", text=error.message)
    except ModelError as error:
        pipe.send("failed", text=error.message)
    except Exception as error:
        print(f"{type(error).__name__}: {error}".replace("\n", " "), flush=True)
    os._exit(1)


def _follow_parent() -> None:
    """Exit when standard input closes, which the system sees to even if the parent is killed."""
    # Moved off descriptor 0, because on Windows a pending read there blocks the loading of libraries.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform != "win32":
        import fcntl

        # llama.cpp holds the GIL while it loads, which can take minutes, and no Python runs meanwhile.
        # So the pipe is also set to raise a signal, whose handler is C's own _exit.
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGIO, libc._exit)
        with suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        try:
            os.read(lifeline, 1)
        finally:
            os._exit(0)  # An orderly exit crashes in llama.cpp's destructors if a request is in flight.

    threading.Thread(target=watch, daemon=True).start()


def _serve(name: str) -> None:
    settings = Settings.read()
    llama = _import_llama()  # Before a download that would be of no use without it.
    from coterie._providers.local import weights

    source = names.parse(name)
    file = weights.obtain(source, settings.cache)
    advice = "Check that it is a whole GGUF file of a chat model, or upgrade xllamacpp for a newer model."
    if file != source and file.is_relative_to(settings.cache / "models"):
        advice = f"Delete {file.parent} to fetch it again, or upgrade xllamacpp for a newer model."
    pipe.send("loading", file=str(file), advice=advice)
    key = secrets.token_urlsafe(32)
    server = llama.Server(_parameters(llama, file, key, settings))
    address = server.listening_address
    props = _props(address, key)
    pipe.send(
        "ready",
        url=f"{address}/v1",
        key=key,
        supports_tools=bool(props.get("chat_template_caps", {}).get("supports_tools")),
        context=props["default_generation_settings"]["n_ctx"],
    )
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


def _parameters(llama: Any, file: Path, key: str, settings: Settings) -> Any:
    params = llama.CommonParams()
    params.model.path = str(file)
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]  # Without one, any local user or web page could use the server.
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = 1
    params.n_ctx = settings.context
    params.n_parallel = 4
    params.kv_unified = True  # One call may take the whole context, not a quarter of it.
    params.cache_ram_mib = 1024
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings.threads
    return params


def _props(address: str, key: str) -> Any:
    # http.client, because urllib would send this through a proxy named in the environment.
    with closing(http.client.HTTPConnection(address.removeprefix("http://"), timeout=60)) as connection:
        connection.request("GET", "/props", headers={"Authorization": f"Bearer {key}"})
        return json.load(connection.getresponse())


if __name__ == "__main__":
    main(sys.argv[1])
