"""A pipe connection carries a request and its reply, or is closed. It never blocks the coordinator."""

import os

import pytest

from bus import wire
from bus.messages import Acknowledgement, PauseRun
from bus.transport.pipes import PipeConnection, PipeListener

REQUEST = PauseRun("two\nrows")


@pytest.fixture
def pipe_ends():
    listener = PipeListener()
    with listener.open_pipes() as host_fds:
        connection = PipeConnection(*map(os.dup, host_fds))
    yield listener, connection
    if connection.is_open:
        connection.close()


def send_request(listener, connection):
    assert connection.write_frame(wire.encode_message(REQUEST))
    [(send_reply, request)] = listener.receive_requests()
    assert request == REQUEST
    return send_reply


def test_request_receives_its_reply(pipe_ends):
    listener, connection = pipe_ends
    for text in ("one\n", "two"):
        send_request(listener, connection)(Acknowledgement(text))
        assert wire.MessageDecoder([Acknowledgement])(connection.read_frame()) == Acknowledgement(text)


def test_oversized_request_is_not_sent(pipe_ends):
    listener, connection = pipe_ends
    assert connection.exchange_frame(wire.encode_message(PauseRun("x" * 100_000)), None) is None
    assert list(listener.receive_requests()) == []


def test_oversized_reply_closes_the_connection(pipe_ends):
    listener, connection = pipe_ends
    send_request(listener, connection)(Acknowledgement("x" * 100_000))
    assert connection.read_frame() is None


@pytest.mark.parametrize("noise", [b"print('hello')\n", wire.encode_message(REQUEST)], ids=["no message", "no end"])
def test_malformed_frame_closes_the_connection(noise):
    listener = PipeListener()
    with listener.open_pipes() as (read_fd, write_fd):
        os.write(write_fd, noise)
        assert list(listener.receive_requests()) == []
        assert os.read(read_fd, 1) == b""


def test_full_pipe_closes_the_connection(pipe_ends):
    listener, connection = pipe_ends
    send_reply = send_request(listener, connection)
    for _ in range(1000):
        send_reply(Acknowledgement("x" * 10_000))
    assert not connection.write_frame(wire.encode_message(REQUEST))


def test_reply_to_a_closed_connection_does_not_reach_its_successor(pipe_ends):
    listener, connection = pipe_ends
    send_reply = send_request(listener, connection)
    connection.close()
    assert list(listener.receive_requests()) == []
    with listener.open_pipes() as (read_fd, _):  # which gets the same descriptors
        send_reply(Acknowledgement())
        os.set_blocking(read_fd, False)
        with pytest.raises(BlockingIOError):
            os.read(read_fd, 1)
