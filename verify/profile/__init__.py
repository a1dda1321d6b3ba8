"""The profile: what really ran, which ops got slower, and why there was no speedup."""

from simdwheel.verify.profile.causes import BuildFacts, SubProject, explain
from simdwheel.verify.profile.compare import regressions
from simdwheel.verify.profile.record import profile_side
from simdwheel.verify.profile.results import Profile

__all__ = ["BuildFacts", "Profile", "SubProject", "explain", "profile_side", "regressions"]
