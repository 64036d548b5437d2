"""A run's log, as JSON Lines and for TensorBoard."""

import json
from pathlib import Path

from extractors.disk import explaining_write_errors, write_atomically

LOG = "log.jsonl"


class Logs:
    def __init__(self, folder: Path, step: int) -> None:
        """Drops what was logged after `step`, which a resumed run does again."""
        from torch.utils.tensorboard import SummaryWriter

        self.path = folder / LOG
        lines = self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []  # A cut-off line has no end.
        write_atomically(self.path, b"".join(line + b"\n" for line in lines if json.loads(line)["step"] <= step))
        self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def write(self, kind: str, step: int, epoch: float, values: dict[str, float]) -> None:
        with explaining_write_errors(self.path):
            with self.path.open("a") as file:
                print(json.dumps({"kind": kind, "step": step, "epoch": round(epoch, 4)} | values), file=file)
            for name, value in values.items():
                self.board.add_scalar(f"{kind}/{name}", value, step)

    def close(self) -> None:
        self.board.close()
