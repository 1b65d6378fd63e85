"""Keeps a request's body for a resend: in memory while it is small and there is room, then on disk."""

from proxy.pipeline.spoolfile import BLOCK, SpoolFile

_IN_MEMORY = 64 << 10


class SpoolSpace:
    """The caps on all bodies that are kept: one on their sum, and one on the part of it that is in memory."""

    def __init__(self, size: int = 1 << 30, memory: int = 16 << 20) -> None:
        self.free = size
        self.free_memory = memory
        self.file = SpoolFile()


class Spool:
    __slots__ = ("_space", "_memory", "_blocks", "size")

    def __init__(self, space: SpoolSpace) -> None:
        self._space = space
        self._memory = bytearray()  # the body's start
        self._blocks: list[int] = []  # the rest
        self.size = 0

    def append(self, data: bytes | bytearray) -> bool:
        """Keeps all of `data`, or says that it kept none. What was kept before stays readable."""
        space = self._space
        size = len(data)
        if size > space.free:
            return False
        if not self._blocks and self.size + size <= _IN_MEMORY and size <= space.free_memory:
            self._memory += data
            space.free_memory -= size
        elif not self._append_to_file(memoryview(data)):
            return False
        self.size += size
        space.free -= size
        return True

    def read(self, offset: int) -> bytes | bytearray:
        if offset < len(self._memory) or offset == self.size:
            return self._memory[offset:]
        index, within = divmod(offset - len(self._memory), BLOCK)
        return self._space.file.read(self._blocks[index], within, min(BLOCK - within, self.size - offset))

    def close(self) -> None:
        self._space.free += self.size
        self._space.free_memory += len(self._memory)
        self.size = 0
        self._memory = bytearray()
        if self._blocks:
            self._space.file.release(self._blocks)
            self._blocks = []

    def _append_to_file(self, data: memoryview) -> bool:
        file = self._space.file
        index, within = divmod(self.size - len(self._memory), BLOCK)
        try:
            while data:
                if index == len(self._blocks):
                    self._blocks.append(file.allocate())
                file.write(self._blocks[index], within, data[: BLOCK - within])
                data = data[BLOCK - within :]
                index += 1
                within = 0
        except OSError:
            return False
        return True
