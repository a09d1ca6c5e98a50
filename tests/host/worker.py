"""Runs host-built kernels in a process of their own, under AddressSanitizer.

Each array is copied into an allocation of exactly its size, so any access outside it is caught.
"""

import ctypes
import marshal
import sys

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


def copy(data):
    address = ctypes.c_void_p(libc.malloc(ctypes.c_size_t(len(data))))
    ctypes.memmove(address, data, len(data))
    return address


while sys.stdin.buffer.peek(1):
    library, name, shape, arguments = marshal.load(sys.stdin.buffer)
    copies = [copy(data) for _, data in arguments]
    values = [ctypes.addressof(at) if is_array else at for at, (is_array, _) in zip(copies, arguments, strict=True)]
    ctypes.CDLL(library)[f"launch_{name}"]((ctypes.c_uint * 4)(*shape), (ctypes.c_void_p * len(values))(*values))
    marshal.dump(
        [ctypes.string_at(at, len(data)) for at, (_, data) in zip(copies, arguments, strict=True)], sys.stdout.buffer
    )
    sys.stdout.buffer.flush()
    for at in copies:
        libc.free(at)
