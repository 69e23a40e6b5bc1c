"""One seat of the baseline: send a check-in, receive its acknowledgement, then receive the next level's number."""

import sys

import zmq
from msgspec import msgpack

dealer = zmq.Context().socket(zmq.DEALER)
dealer.connect(sys.argv[1])
level, seat = 1, int(sys.argv[2])
while True:
    dealer.send(msgpack.encode((level, seat)))
    dealer.recv()
    level = msgpack.decode(dealer.recv())
