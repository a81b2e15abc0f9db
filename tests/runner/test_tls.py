import socket
import ssl
from contextlib import ExitStack, suppress

import pytest
from distributed import Security

from study.runner import tls


@pytest.mark.parametrize("use", [lambda end: end.recv(1), lambda end: end.send(b"?")], ids=["read", "write"])
def test_a_broken_connection_leaves_the_others_alone(use):
    tls.dask_setup()
    security, sockets = Security.temporary(), ExitStack()
    contexts = security.get_connection_args("client"), security.get_listen_args("scheduler")

    def connection():
        ends = []
        for end, context, serves in zip(socket.socketpair(), contexts, (False, True), strict=True):
            end.setblocking(False)
            wrapped = context["ssl_context"].wrap_socket(end, server_side=serves, do_handshake_on_connect=False)
            ends.append(sockets.enter_context(wrapped))
        for end in ends * 2:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
        return ends

    with sockets:
        (client, server), (leaver, left) = connection(), connection()
        with suppress(ssl.SSLWantReadError):
            leaver.recv(1)  # takes in the session tickets, so that its closing is no reset
        leaver.close()
        with suppress(OSError):
            use(left)
        with pytest.raises(ssl.SSLWantReadError):
            server.recv(1)
        client.send(b"!")
        assert server.recv(1) == b"!"
