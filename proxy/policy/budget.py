"""A host's retry budget: scattered faults are all retried, and an outage is not multiplied."""

# Keeps up with one attempt in three failing, and holds a partial outage to a quarter more load.
_REFILL = 0.25


class Budget:
    __slots__ = ("spent",)

    def __init__(self) -> None:
        self.spent = 0.0  # counted up from 0, so that a reload can change the size

    def take(self, size: int) -> bool:
        if self.spent + 1 > size:
            return False
        self.spent += 1
        return True

    def give_back(self) -> None:
        self.spent = max(self.spent - 1, 0)

    def refill(self) -> None:
        self.spent = max(self.spent - _REFILL, 0)
