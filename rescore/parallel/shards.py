"""Which rows of a table a process holds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shards:
    rank: int = 0
    count: int = 1

    @property
    def is_last(self) -> bool:
        return self.rank == self.count - 1

    def rows(self, size: int) -> range:
        """The ranks' rows follow one another, and differ in number by one at most."""
        return range(size * self.rank // self.count, size * (self.rank + 1) // self.count)


WHOLE = Shards()
