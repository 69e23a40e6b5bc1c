"""Request and reply transport between the coordinator and its clients: ZeroMQ (ipc and tcp), and pipes."""
