"""Run in a new network namespace as `isolated.py FD PORT COMMAND...`.

Starts COMMAND, and passes it the connections to FD, a socket that listens outside. Ends when standard input closes.
"""

import fcntl
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def in_background(work, *args):
    threading.Thread(target=work, args=args, daemon=True).start()


def pass_on(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def relay(listener, port):
    while True:
        outside, _ = listener.accept()
        try:
            inside = socket.create_connection(("127.0.0.1", port))
        except OSError:
            outside.close()
            continue
        in_background(pass_on, outside, inside)
        in_background(pass_on, inside, outside)


def main(descriptor, port, *command):
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as server:
        in_background(relay, socket.socket(fileno=int(descriptor)), int(port))
        in_background(lambda: (sys.stdin.buffer.raw.read(), server.kill()))


if __name__ == "__main__":
    main(*sys.argv[1:])
