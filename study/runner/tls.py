"""Keep one broken TLS connection from breaking all the others.

With a recent OpenSSL, Python leaves a broken pipe in the thread's queue of errors, and then reports it for every
healthy connection that has to wait (CPython's gh-148594). Dask's connections share one thread.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _clearing_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(socket: ssl.SSLSocket, *arguments: Any, **options: Any) -> Any:
        try:
            return method(socket, *arguments, **options)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                with suppress(ssl.SSLError):  # refusing a cipher is the one simple way to have the queue emptied
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")
            raise

    return call


class _Socket(ssl.SSLSocket):
    read = _clearing_errors(ssl.SSLSocket.read)
    send = _clearing_errors(ssl.SSLSocket.send)
    do_handshake = _clearing_errors(ssl.SSLSocket.do_handshake)


def dask_setup(_: object = None) -> None:
    """For this process's future connections. Dask calls a function of this name in each module that it preloads."""
    ssl.SSLContext.sslsocket_class = _Socket
