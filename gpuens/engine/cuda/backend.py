from gpuens.errors import BackendError


class CudaBackend:
    def __init__(self, *args):
        raise BackendError("No CUDA device was found.")
