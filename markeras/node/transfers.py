"""Transfers that did not end in order, and what makes up for one."""

import time
from dataclasses import dataclass, field
from itertools import pairwise

from markeras.node.arrivals import Identity


@dataclass(eq=False)
class Sender:
    """One association. Times are monotonic."""

    began: float = field(default_factory=time.monotonic)
    last_heard: float = field(default_factory=time.monotonic)
    ended: float | None = None
    garbled: bool = False  # it sent something that could not be read, which may have been a slice of any of its series


@dataclass
class Cut:
    """A transfer that stopped without its sender saying that it had finished.

    Two things make up for it: all of its images coming again, or a later association that takes up where it stopped.
    Any other traffic says nothing about the images that it had still to bring.
    """

    unrepeated: list[str]  # the keys of its images that have not come again
    next_number: int | None = None  # the instance number that was due, if it sent them in order
    resumed: bool = False  # an association that began after it has brought a new image
    ended: float = 0.0

    @classmethod
    def of(cls, transfer: "Transfer", ended: float) -> "Cut":
        numbers = [number for number in transfer.numbers if number is not None]
        steps = {after - before for before, after in pairwise(numbers)} or {1}
        in_order = numbers and len(steps) == 1 and steps != {0}
        return cls(sorted(transfer.unrepeated), numbers[-1] + steps.pop() if in_order else None, ended=ended)

    def hear(self, image: Identity, sender: Sender, *, new: bool) -> None:
        if (key := image.key) in self.unrepeated:
            self.unrepeated.remove(key)
        self.resumed |= new and sender.began > self.ended

    def is_made_good(self, numbers: set[int | None]) -> bool:
        """`numbers` are the instance numbers of all the images that are here."""
        return not self.unrepeated or (self.resumed and (self.next_number is None or self.next_number in numbers))


@dataclass
class Transfer:
    """What one open association has brought of one series."""

    numbers: list[int | None] = field(default_factory=list)  # in order of arrival
    unrepeated: set[str] = field(default_factory=set)  # the keys of those that no other has brought since
