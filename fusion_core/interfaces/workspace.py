"""Where a job runs, and where it puts what it makes."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from polyfuse.core.interfaces.dataset import ArrayGroup, MemoryGroup
from polyfuse.core.interfaces.runner import Runner


class Scratch(Protocol):
    """Finished work from which an interrupted run resumes: whatever `saving` can describe."""

    def __truediv__(self, name: str) -> "Scratch": ...

    @property
    def arrays(self) -> ArrayGroup: ...

    def names(self) -> list[str]: ...

    def save(self, name: str, value: Any) -> None: ...

    def load(self, name: str) -> Any:
        """Return what was saved under this name, or None."""

    def remove(self, name: str) -> None: ...


@dataclass(frozen=True)
class MemoryScratch:
    arrays: MemoryGroup = field(default_factory=MemoryGroup)
    _saved: dict[str, Any] = field(default_factory=dict)

    def __truediv__(self, name: str) -> "MemoryScratch":
        inner: MemoryScratch = self._saved.setdefault(name, MemoryScratch())
        return inner

    def names(self) -> list[str]:
        return sorted({*self._saved, *self.arrays.values})

    def save(self, name: str, value: Any) -> None:
        self._saved[name] = value

    def load(self, name: str) -> Any:
        return self._saved.get(name)

    def remove(self, name: str) -> None:
        self._saved.pop(name, None)


@dataclass(frozen=True)
class Workspace:
    """By default, this thread and memory."""

    runner: Runner = field(default_factory=Runner)
    results: ArrayGroup = field(default_factory=MemoryGroup)  # What the run publishes beside its model.
    scratch: Scratch = field(default_factory=MemoryScratch)
