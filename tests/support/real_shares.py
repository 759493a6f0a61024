"""Shares of this machine's real GPU, from a service with folders of its own."""

import os
from contextlib import contextmanager
from types import SimpleNamespace

from support.outcome import BUILD
from support.share_service import ShareService

# This leaves about 380 MiB for pinned memory.
FILE_BYTES = 512 << 20


class RealShares(ShareService):
    def __init__(self, card, library_dirs=()):
        super().__init__(real=True, library_dirs=library_dirs)
        self.card = card

    @contextmanager
    def one(self, memory, file_bytes=FILE_BYTES):
        """Yields a share with that limit. It has the share's `file`, and the `env` for its clients."""
        share = self.add(memory, gpu=self.card.address, file_bytes=file_bytes)
        libraries = ":".join(filter(None, [str(BUILD / "guest"), os.environ.get("LD_LIBRARY_PATH")]))
        try:
            yield SimpleNamespace(file=self.memory_file(share), env=self.client_env(share, LD_LIBRARY_PATH=libraries))
        finally:
            self.remove(share)
