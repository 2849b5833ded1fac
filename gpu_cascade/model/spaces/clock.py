"""When a frame is read, and how far the cascade has spread by then."""

from math import floor
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .space import Space


def radius_at(time: float, speed: float) -> int:
    """The whole steps covered, with slack for rounding: 0.29 * 100 is just under 29."""
    return floor(min(time * speed + 1e-5, 2**62))


class Clock(NamedTuple):
    """When a frame was read, how far the cascade had come by then, and by the frame before."""

    time: float
    radius: float
    """A whole number, on a lattice."""
    previous_radius: float

    def tick(self, space: "Space", speed: float, time: float | None = None) -> "Clock":
        """The clock at the next frame, which by default comes one unit of time later."""
        time = self.time + 1 if time is None else time
        return Clock(time, space.radius_at(time, speed), self.radius)


BEFORE_ONSET = Clock(-1, -1, -1)
