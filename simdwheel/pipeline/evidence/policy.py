"""What the matrix demands of one project, in a form that travels with its evidence."""

from dataclasses import dataclass

from simdwheel.matrix.model import Matrix, Project


@dataclass(frozen=True)
class Waived:
    """A waiver that applies to this project."""

    check: str
    reason: str
    variant: str | None = None


@dataclass(frozen=True)
class ProjectPolicy:
    """The policy, with the project's own settings folded in."""

    variants: tuple[str, ...] = ()
    """The variants that a release must have."""
    baseline: str | None = None
    """The baseline variant. None if the baseline is a published wheel."""
    has_workload: bool = False
    min_speedup: float | None = None
    max_op_slowdown: float | None = None
    previous: str | None = None
    require_emulation: bool = False
    waivers: tuple[Waived, ...] = ()
    strict: bool = False

    def waiver(self, check: str, variant: str) -> Waived | None:
        """The waiver of a check for a variant, if there is one."""
        fitting = (w for w in self.waivers if w.check == check and w.variant in (None, variant))
        return next(fitting, None)


def policy_for(matrix: Matrix, name: str, project: Project) -> ProjectPolicy:
    """The policy of a project. One that the matrix does not list owes no set of variants."""
    policy, baseline = matrix.policy, matrix.baseline_of(project)

    def proper(variant: str | None) -> str | None:
        return matrix.variant(variant)[0] if variant else None

    variants = tuple(matrix.variant(v)[0] for v in policy.variants or matrix.variants)
    return ProjectPolicy(
        variants=variants if name in matrix.projects else (),
        baseline=proper(baseline.variant),
        has_workload=project.workload is not None,
        min_speedup=project.bench.min_speedup or policy.min_speedup,
        max_op_slowdown=policy.max_op_slowdown,
        previous=policy.previous,
        require_emulation=policy.require_emulation,
        strict=policy.strict,
        waivers=tuple(
            Waived(waiver.check, waiver.reason, proper(waiver.variant))
            for waiver in policy.waivers
            if (waiver.project or name).lower() == name
        ),
    )
