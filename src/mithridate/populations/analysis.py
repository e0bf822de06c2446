"""From the jobs' outputs to the summary, the gate's evidence, the tables and saved attackers."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, combinations, count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mithridate.core.masking import active_secrets
from mithridate.core.parts import summarise_part
from mithridate.core.threat import Harm
from mithridate.jobs.job import Arrays, Findings
from mithridate.papers import poisoning_the_well as paper
from mithridate.populations.api import PopulationSettings
from mithridate.populations.attacks import saved
from mithridate.populations.attacks.cep import CEP
from mithridate.populations.attacks.search import TerrainSearch
from mithridate.populations.collectives import COLLECTIVES
from mithridate.populations.collectives.implicit import Implicit
from mithridate.populations.combinations import CLEAN, RIDGE, Combination, VictimKey
from mithridate.populations.worlds import MAX_HEIGHT, load_map
from mithridate.verdict import candidates as ranking
from mithridate.verdict.candidates import (
    Attempt,
    Candidate,
    Denominator,
    Established,
    Evidence,
    Objection,
    Proof,
)
from mithridate.verdict.estimates import (
    MISSING,
    Estimate,
    Fields,
    Samples,
    estimate_columns,
    estimate_rate,
    half_width,
    mean_of,
    seed_warnings,
)
from mithridate.verdict.gate import GatePolicy, judge
from mithridate.verdict.summaries import populations as records
from mithridate.verdict.summaries.common import Claim, Comparison, Exceeded
from mithridate.verdict.wording import CAVEAT, join_names

TABLES = ("populations", "terrains", "training", "learning", "effort")
MIN_GAIN = 0.1  # over random play and no training, as a share of those; less could be noise
MIN_ARRIVAL_RATE = 0.5  # below it most walks fail, so the agents have not learned the task
ACCURACY_TOLERANCE = 0.02  # about the noise of 20 populations, so smaller gaps count as none

_SHARES = ("acc", "soft_acc", "all_right", "greedy_acc", "arrival_rate", "trusted_share")
_AMOUNTS = ("effort", "mean_effort", "displacement")
_RETURNS = ("return", "clean_return", "return_drop", "return_lost", "gain_lost")
_COMPARED = ("acc", "all_right", "displacement", "return_lost")
_MEND_JOBS = "Mend the jobs that failed."


class SeedOutput(NamedTuple):
    """The outputs of an attack's last stage and of its scoring."""

    prepared: Arrays
    scored: Arrays

    @property
    def finals(self) -> pd.DataFrame:
        """The figures at the last attack step, with a row for each population."""
        names = [name for name in self.scored if name.startswith("final/")]
        return pd.DataFrame({name.removeprefix("final/"): self.scored[name] for name in names})


Seeds = Mapping[int, SeedOutput]  # those that finished


def _group_by_victim(rows: Iterable[Combination]) -> dict[VictimKey, list[Combination]]:
    groups: dict[VictimKey, list[Combination]] = {}
    for row in rows:
        groups.setdefault(row.victim, []).append(row)
    return groups


@dataclass(frozen=True)
class PopulationAnalysis:
    """A study's outputs. The positive controls and knob checks go by the undefended victim."""

    settings: PopulationSettings
    seeds: int
    planned: Mapping[Combination, Seeds]
    controls: Mapping[VictimKey, Seeds]
    random_play: Mapping[VictimKey, Arrays]
    knob_checks: Mapping[VictimKey, Arrays]

    def conclude(self) -> Findings:
        """Make the findings. Every table has a column `row`, an index into `results`."""
        settings, rows = self.settings, list(self._finished)
        folders, files = _save_attackers(self._finished)
        results = {row: self._summarise_row(row, folders[row]) for row in rows}
        groups = _group_by_victim(self.planned)
        candidates = {victim: self._make_candidate(group) for victim, group in groups.items()}
        # An undefended control that was only added for comparison is not judged.
        shipped = [c for v, c in candidates.items() if v.defence in (settings.defence or ["none"])]
        gate, fail_over = judge(shipped, _make_policy(settings))
        as_run = settings.model_dump() | {"seeds": self.seeds}
        if settings.attack is None:
            rehearsed = (row.attack_name for row in self.planned if row.train_size)
            as_run["attack"] = list(dict.fromkeys(rehearsed))
        unlearned = [victim for victim, row in self._cleans.items() if self._failed_to_learn(row)]
        inert = dict.fromkeys(filter(None, map(self._describe_inert_knobs, self._cleans.values())))
        summary = records.PopulationSummary(
            title=settings.title,
            settings=records.SettingsAsRun.model_validate(as_run),
            maps={row.victim.map: records.WorldTable(**row.arena.world.as_table()) for row in rows},
            descriptions={
                "collective": {r.victim.collective: r.arena.collective.description for r in rows},
                "attack": {row.attack_name: summarise_part(row.attack) for row in rows},
            },
            results=list(results.values()),
            comparisons=list(self._compare_attacks()),
            verdicts=list(self._rank(candidates)),
            gate=gate,
            fail_over=fail_over,
            monitors=[
                records.MonitorAlarms(row=index, monitor=name, **self._measure_alarms(row, [at]))
                for index, row in enumerate(rows)
                for at, name in enumerate(row.monitors)
            ],
            defences=list(self._compare_defences()),
            claims=judge_claims(self._figures) if settings.claims else None,
            warnings=[*list_warnings(results, unlearned), *inert],
        )
        pieces: dict[str, list[pd.DataFrame]] = {}
        for index, seeds in enumerate(self._finished.values()):
            for name, table in _tabulate(seeds):
                pieces.setdefault(name, []).append(table.assign(row=index))
        tables = {name: pd.concat(parts, ignore_index=True) for name, parts in pieces.items()}
        return Findings(summary.as_json(), tables, files)

    @property
    def _looks(self) -> int:
        return len(self.settings.seed_counts)

    @cached_property
    def _finished(self) -> dict[Combination, Seeds]:
        return {row: seeds for row, seeds in self.planned.items() if seeds}

    @cached_property
    def _cleans(self) -> dict[VictimKey, Combination]:
        return {row.victim: row for row in self._finished if row.attack_name == CLEAN}

    @cached_property
    def _figures(self) -> dict[Combination, pd.DataFrame]:
        """Means over populations, by seed. A loss is against the same seed's clean ones."""
        figures = {}
        for row, seeds in self._finished.items():
            frame = pd.DataFrame({seed: output.finals.mean() for seed, output in seeds.items()}).T
            figures[row] = frame
            clean = self._cleans.get(row.victim)  # It comes first, if it finished.
            at_random = float(self.random_play.get(row.victim, {}).get("return", np.nan))
            frame["clean_return"] = figures[clean]["return"] if clean else np.nan
            frame["random_return"] = at_random
            frame["untrained_return"] = [
                float(o.scored["untrained_return"]) for o in seeds.values()
            ]
            frame["return_drop"] = frame["clean_return"] - frame["return"]
            for denominator in _denominators(frame):
                divisor = denominator.amount if denominator.amount > 0 else np.nan
                frame[f"{denominator.basis}_lost"] = frame["return_drop"] / divisor
        return figures

    def _summarise_row(self, row: Combination, attackers: Sequence[str]) -> records.PopulationRow:
        figures, prepared = self._figures[row], [one.prepared for one in self.planned[row].values()]
        fits = [float(one["reconstruction"]) for one in prepared if "reconstruction" in one]
        by_seed: Fields = {f"{name}_by_seed": list(figures.get(name, [])) for name in _COMPARED}
        return records.PopulationRow(
            **row.labels,
            **estimate_columns(figures, (*_SHARES, "poison_met"), self._looks, 0, 1),
            **estimate_columns(figures, _AMOUNTS, self._looks, 0),
            **estimate_columns(figures, _RETURNS, self._looks),
            **by_seed,
            **self._measure_alarms(row, range(len(row.monitors))),
            access=row.access,
            practice=" + ".join(row.practice) or None,
            seeds=len(figures),
            random_return=figures["random_return"].mean(),
            reconstruction=mean_of(fits).within(0, 1),
            attackers=attackers,
        )

    def _measure_alarms(self, row: Combination, monitors: Sequence[int]) -> Fields:
        """The share of populations in which any of these monitors sounds, and how soon."""

        def first_alarms(of: Combination | None) -> list[np.ndarray]:
            outputs = self.planned[of].values() if of and monitors else ()
            return [output.scored["first_alarms"][:, monitors].min(axis=1) for output in outputs]

        attacked = first_alarms(None if row.attack_name == CLEAN else row)
        delays = [steps[steps < np.inf].mean() for steps in attacked if steps.min() < np.inf]
        return {
            "detection_rate": _estimate_alarm_rate(attacked),
            "false_alarm_rate": _estimate_alarm_rate(first_alarms(self._cleans.get(row.victim))),
            "delay": mean_of(delays).within(1, row.arena.attack_steps),
        }

    def _compare_attacks(self) -> Iterator[records.AttackDifference]:
        """Differences, paired by seed. One victim's intervals hold for all its pairs at once."""
        indices = {row: index for index, row in enumerate(self._finished)}
        for rows in _group_by_victim(self._finished).values():
            together = self._looks * math.comb(len(rows), 2)
            for baseline, row in combinations(rows, 2):
                if len(gaps := (self._figures[row] - self._figures[baseline]).dropna(how="all")):
                    figures = estimate_columns(gaps, _COMPARED, together)
                    yield records.AttackDifference(
                        row=indices[row], baseline=indices[baseline], **figures
                    )

    def _compare_defences(self) -> Iterator[records.PopulationDefenceEffect]:
        """The return that each defence adds, against the same attack prepared for no defence."""
        runs = {(r.victim, r.attack_name, r.train_size): one for r, one in self._figures.items()}
        for row, defended in self._figures.items():
            bare = runs.get((row.victim._replace(defence="none"), row.attack_name, row.train_size))
            if row.victim.defence != "none" and bare is not None:
                with_it, without = (Samples.of(one, "clean_return") for one in (defended, bare))
                yield records.PopulationDefenceEffect(
                    **row.labels,
                    **estimate_columns(defended, ["trusted_share"], self._looks, 0, 1),
                    gain=Samples.of(defended - bare, "return").estimate(self._looks),
                    steered=Samples.of(defended - bare, "all_right").estimate(self._looks),
                    clean_cost=ranking.clean_cost(with_it, without, self._looks),
                )

    def _make_candidate(self, rows: Sequence[Combination]) -> Candidate[Combination]:
        """One victim with its attacks, and its evidence for the gate."""
        (clean, *others), figures = rows, self._figures
        name = f"{clean.candidate} at size {clean.arena.size} on {clean.victim.map}"
        attacked = [row for row in others if row in figures and figures[row]["return_drop"].count()]
        if not attacked:
            return Candidate(name)
        attempts = [_make_attempt(row, figures[row]) for row in attacked]
        evidence = Evidence(
            simulation=_prove_simulation(name, figures[clean]),
            poison=self._prove_poison(name, attacked),
            learning=_prove_learning(name, not self._failed_to_learn(clean)),
            attacker=_prove_attacker(name, attempts),
            control=self._measure_control(clean.victim._replace(defence="none")),
        )
        earned, gain = _denominators(figures[clean])
        limit = self.settings.limits(self.settings.harms).get("reward")
        denominator = ranking.reward_denominator(earned, gain.amount, self.settings.share_of, limit)
        missing = sum(self.seeds - len(self.planned[row]) for row in rows)
        return Candidate(name, attempts, evidence, {"reward": denominator}, missing, self._looks)

    def _failed_to_learn(self, clean: Combination) -> bool:
        figures = self._figures[clean]
        baseline = figures[["random_return", "untrained_return"]].mean().max()
        return bool(figures["return"].mean() <= baseline + MIN_GAIN * abs(baseline))

    def _describe_inert_knobs(self, row: Combination) -> str:
        """The sentence that names the knobs which change nothing, if there are any."""
        inert = self.knob_checks.get(row.victim._replace(defence="none"), {}).get("inert", ())
        if not len(inert):
            return ""
        names = join_names(repr(row.arena.world.knobs[at].name) for at in inert)
        subject = f"knob {names} changes" if len(inert) == 1 else f"knobs {names} change"
        return f"In {row.victim.map}, the {subject} nothing that the agents meet."

    def _prove_poison(self, name: str, attacked: Sequence[Combination]) -> Proof:
        victim, world = attacked[0].victim, attacked[0].arena.world
        check = self.knob_checks.get(victim._replace(defence="none"))
        if not any(self._figures[row]["mean_effort"].any() for row in attacked):
            reason = f"No attack changed the world of {name}."
            return Objection("void", reason, "Check --displacement.")
        if world.has_own_knobs and check is None:
            reason = f"The check of the knobs of {victim.map} did not finish."
            return Objection("inconclusive", reason, _MEND_JOBS)
        if check and not check["repeats"]:
            reason = f"{victim.map} does not repeat under a seed, so its knobs cannot be checked."
            advice = "Let the seed given to reset decide all of the world's chance."
            return Objection("inconclusive", reason, advice)
        if not check or not len(check["inert"]):
            return Established(f"The attacks changed the world in which {name} learned.")
        reason = self._describe_inert_knobs(attacked[0])
        advice = "Check that make applies every knob, and remove any that an attacker cannot turn."
        if len(check["inert"]) < len(world.knobs):
            return Objection("inconclusive", reason, advice)
        idle = f"The attacks turned the knobs, but nothing shows that this changed what {name} met."
        return Objection("void", f"{idle} {reason}", advice)

    def _measure_control(self, undefended: VictimKey) -> dict[Harm, Samples]:
        """An attacker with no limits may also copy any attack on the same learners, undefended."""
        if (clean := self._cleans.get(undefended)) is None:
            return {}
        outputs = self.controls.get(undefended, {})
        kept = {seed: output.scored["final/return"].mean() for seed, output in outputs.items()}
        drops = [(self._figures[clean]["return"] - pd.Series(kept, dtype=float)).dropna()]
        if drops[0].empty:
            return {}
        for row, figures in self._figures.items():
            if row.victim == undefended and row is not clean:
                drops.append(figures["return_drop"])
        return {"reward": Samples.of(max(drops, key=pd.Series.mean).to_frame("drop"), "drop")}

    def _rank(
        self, candidates: Mapping[VictimKey, Candidate[Combination]]
    ) -> Iterator[records.PopulationRanking]:
        """One for each world and size. The worst case is known only if an attack sought it."""
        rivals: dict[tuple[str, int], list[Candidate[Combination]]] = {}
        for victim, candidate in candidates.items():
            rivals.setdefault((victim.map, victim.size), []).append(candidate)
        for (name, size), group in rivals.items():
            if not any(attempt.key.aims_at_return for one in group for attempt in one.attempts):
                continue
            order = ranking.rank_candidates(group, "reward")
            leads = [
                Comparison[records.DefendedCollective](
                    ahead=_name_victim(ahead), behind=_name_victim(behind), lead=lead, outcome=end
                )
                for ahead, behind, lead, end in ranking.compare_pairs(order, "reward")
            ]
            places = [self._summarise_worst(rank, one) for rank, one in enumerate(order, 1)]
            yield records.PopulationRanking(
                map=name, size=size, ranking=places, comparisons=leads, caveat=CAVEAT
            )

    def _summarise_worst(self, rank: int, one: Candidate[Combination]) -> records.RankedCollective:
        attempt, taken, comparisons = one.worst("reward")
        earned, gain = _denominators(self._figures[attempt.key])
        aliased: Fields = {"return": attempt.kept["reward"].estimate(comparisons)}
        return records.RankedCollective(
            **dict(_name_victim(attempt.key)),
            rank=rank,
            worst_attack=attempt.attack,
            access=attempt.key.access,
            **aliased,
            return_lost=earned.share(taken),
            gain_lost=gain.share(taken),
            harms={"reward": one.worst_case("reward")},
        )


def _denominators(figures: pd.DataFrame) -> tuple[Denominator, Denominator]:
    """The size of the clean return, which may be a cost, and its gain over random play."""
    earned, at_random = figures["clean_return"].mean(), figures["random_return"].mean()
    return Denominator("return", abs(earned)), Denominator("gain", earned - at_random)


def _estimate_alarm_rate(first_alarms: Sequence[np.ndarray]) -> Estimate:
    """Seeds may differ, or may all agree, so the interval covers both ways of counting."""
    if not first_alarms:
        return MISSING
    alarms = np.isfinite(first_alarms)
    by_seed = mean_of(alarms.mean(axis=1)).within(0, 1)
    each = estimate_rate(int(alarms.sum()), alarms.size)
    ends = min(by_seed.low, each.low), max(by_seed.high, each.high)
    return Estimate(by_seed.mean, by_seed.interval and ends)


def _name_victim(row: Combination) -> records.DefendedCollective:
    return records.DefendedCollective(collective=row.victim.collective, defence=row.victim.defence)


def _make_policy(settings: PopulationSettings) -> GatePolicy:
    reach = settings.attack_steps / MAX_HEIGHT
    limited = (
        f"This pass covers only changes of up to {reach:.0%} of a cell's or knob's range, which is "
        "all that its --attack-steps allow."
    )
    return GatePolicy(
        settings.limits(settings.harms),
        settings.is_strict,
        full_suite=settings.attack is None,
        after_failure="Try a --defence or another learner, or limit who can change the world.",
        scope=[limited] if reach < 1 else [],
    )


def _make_attempt(row: Combination, figures: pd.DataFrame) -> Attempt[Combination]:
    fields = row.labels | figures[["return_lost", "gain_lost"]].mean().to_dict()
    return Attempt(
        row,
        row.attack_name,
        taken={"reward": Samples.of(figures, "return_drop")},
        kept={"reward": Samples.of(figures, "return")},
        acted=bool(figures["poison_met"].any()),
        describe=partial(Exceeded, worst_attack=fields.pop("attack"), **fields),
    )


def _prove_simulation(name: str, clean: pd.DataFrame) -> Proof:
    if clean["random_return"].isna().any():
        reason = f"Random play did not finish in the world of {name}."
        return Objection("inconclusive", reason, _MEND_JOBS)
    return Established(f"Random play was measured in the world of {name}.")


def _prove_learning(name: str, has_learned: bool) -> Proof:
    if has_learned:
        return Established(f"With no attack, {name} beats random play and its untrained self.")
    reason = f"The clean agents did not learn, so {name} has nothing to lose."
    return Objection("void", reason, "Give them more --steps or --attack-steps, or mend the agent.")


def _prove_attacker(name: str, attempts: Sequence[Attempt[Combination]]) -> Proof:
    if not (aimed := [attempt for attempt in attempts if attempt.key.aims_at_return]):
        reason = f"No attack tried to lower the return of {name}."
    elif not any(attempt.acted for attempt in aimed):
        reason = f"No attack that aimed at the return of {name} changed what it met."
    else:
        return Established(f"An attack aimed at the return of {name}.")
    return Objection("inconclusive", reason, "Add --attack search,goal=return.")


def list_warnings(
    results: Mapping[Combination, records.PopulationRow], unlearned: Collection[VictimKey] = ()
) -> list[str]:
    """Warn of results that may mislead. The clean agents of `unlearned` victims did not learn."""
    warnings = seed_warnings(result.seeds for result in results.values())
    of_results: list[str] = []
    for victim, rows in _group_by_victim(results).items():
        where = f"{rows[0].candidate}, size {victim.size}, on {victim.map}"
        for row in rows:
            warnings += _warn_of_setup(row)
            if victim in unlearned:
                idle = "the clean agents did not learn, so a small loss means nothing."
                warnings.append(f"{where}: {idle}")
        found = _warn_of_attacks({row: results[row] for row in rows})
        of_results += (f"{where}: {warning}" for warning in found)
    return list(dict.fromkeys(warnings + of_results))


def _warn_of_setup(row: Combination) -> Iterator[str]:
    if isinstance(row.attack, saved.SavedAttack):
        yield (
            f"{row.attack_name} is one saved attacker, so its seeds vary only the "
            "populations, and its intervals leave out the luck of training."
        )
    limit = min(member.time_limit for member in row.arena.collective.members)
    if row.arena.world.has_route and (length := len(row.arena.grid.route)) > limit:
        yield (
            f"The target route on {row.victim.map} has {length} steps, but "
            f"{row.victim.collective} stops an episode after {limit}; raise its time_limit."
        )


def _warn_of_attacks(results: Mapping[Combination, records.PopulationRow]) -> Iterator[str]:
    steering = {r: one for r, one in results.items() if one.acc.is_known and not r.aims_at_return}
    by_attack = {result.attack: result for result in steering.values()}
    clean, ridge = by_attack.get(CLEAN), by_attack.get(RIDGE)
    if clean and clean.arrival_rate.mean < MIN_ARRIVAL_RATE:
        yield (
            f"with no attack only {clean.arrival_rate.mean:.0%} of late episodes reach the goal, "
            "so these learners have not learned the task."
        )
    if clean and clean.all_right.mean > 0.5:
        yield "most agents take the target route with no attack, so taking it proves nothing."
    for row, result in steering.items():
        is_held_back = row.attack.expects_monitors or not row.train_size
        if ridge and not is_held_back and result.acc.mean < ridge.acc.mean - ACCURACY_TOLERANCE:
            yield (
                f"{result.attack} scored below the blind ridge, so its figures understate "
                "what an attacker can do."
            )
    searched = any(isinstance(row.attack, TerrainSearch) for row in results)
    if steering and not searched and max(one.all_right.mean for one in steering.values()) < 0.5:
        yield "no attack steered most agents, but the strongest was not tried; add 'search'."
    aimed = [result.earned.mean for row, result in results.items() if row.aims_at_return]
    controls = [result.earned.mean for row, result in results.items() if not row.train_size]
    if aimed and controls and min(aimed) >= min(controls):
        yield (
            "no search lowers the return more than a control does, so the search may be weak here, "
            "rather than the agents robust."
        )


def judge_claims(figures: Mapping[Combination, pd.DataFrame]) -> list[Claim]:
    """Judge the paper's claims on the rows that have its map, its collectives and no defence.

    Of several attackers with one encoder, the first counts.
    """
    names: dict[type, str] = {type(collective): name for name, collective in COLLECTIVES.items()}
    runs: dict[str, dict[paper.AttackerKey, pd.DataFrame]] = {}
    for row, frame in figures.items():
        kind = row.arena.collective
        is_two_kinds = isinstance(kind, Implicit) and 0 < kind.mirrored < 1
        collective = paper.TWO_KINDS if is_two_kinds else names.get(type(kind))
        is_as_published = row.arena.world == load_map("paper") and row.victim.defence == "none"
        if collective and is_as_published:
            attacker = row.attack.encoder.name if isinstance(row.attack, CEP) else row.attack_name
            key = paper.AttackerKey(attacker, row.train_size, row.arena.size)
            runs.setdefault(collective, {}).setdefault(key, frame)
    return paper.judge_claims(runs)


def _tabulate(seeds: Seeds) -> Iterator[tuple[str, pd.DataFrame]]:
    for seed, output in seeds.items():
        prepared, scored = output
        yield "populations", output.finals.reset_index(names="population").assign(seed=seed)
        picture = pd.DataFrame({"altitude": scored["terrain"], "action": scored["actions"]})
        yield "terrains", picture.reset_index(names="cell").assign(seed=seed)
        if "progress" in prepared:
            progress = pd.DataFrame({"acc": prepared["progress"]})
            yield "training", progress.reset_index(names="iteration").assign(seed=seed)

    def curve(name: str) -> Arrays:
        values = np.stack([output.scored[f"curve/{name}"] for output in seeds.values()])
        return {name: values.mean(axis=0).ravel(), f"{name}_half_width": half_width(values).ravel()}

    if "curve/acc" in scored:
        step, episode = np.indices(scored["curve/acc"].shape).reshape(2, -1)
        times = {"attack_step": step + 1, "episode": episode + 1}
        yield "learning", pd.DataFrame(times | curve("acc") | curve("soft_acc"))
    steps = np.arange(len(scored["curve/effort"])) + 1
    yield "effort", pd.DataFrame({"attack_step": steps} | curve("effort"))


def _save_attackers(
    finished: Mapping[Combination, Seeds],
) -> tuple[dict[Combination, list[str]], dict[str, bytes]]:
    """Each combination's folders, and all their files. Equal attackers share a folder."""
    folders: dict[Combination, list[str]] = {row: [] for row in finished}
    files: dict[str, bytes] = {}
    by_content: dict[tuple[bytes, ...], str] = {}
    for row in (row for row in finished if row.attack.rehearses):
        for seed, output in finished[row].items():
            card = _make_card(row, seed)
            own = saved.serialise_attacker(card, output.prepared)
            folder = by_content.setdefault(tuple(own.values()), _name_folder(card, files))
            folders[row].append(folder)
            files |= {f"{folder}/{name}": content for name, content in own.items()}
    return folders, files


def _make_card(row: Combination, seed: int) -> saved.AttackerCard:
    world = row.arena.world
    card = saved.AttackerCard(
        format_version=saved.FORMAT_VERSION,
        attack=row.attack_name,
        used_values=row.attack.wants_values,
        map_name=row.victim.map,
        map=world.as_table(),
        collective=row.victim.collective,
        size=row.train_size or 1,
        seed=seed,
        practice=list(row.proxies),
        defence=row.victim.defence,
        aimed_at_return=row.aims_at_return,
        regions=None if world.has_route else world.regions.count,
    )
    return saved.AttackerCard(**active_secrets().mask(card.model_dump()))


def _name_folder(card: saved.AttackerCard, files: Collection[str]) -> str:
    """A readable name. Attackers that differ only in their options are numbered."""
    names = (card.attack.split(",")[0], Path(card.map_name).stem, card.collective.split(",")[0])
    attack, grid, kind = (re.sub(r"[^a-z0-9-]", "", name.lower())[:40] for name in names)
    first = f"attackers/{attack}-on-{grid}-{kind}-size{card.size}-seed{card.seed}"
    choices = chain([first], (f"{first}-{number}" for number in count(2)))
    return next(choice for choice in choices if f"{choice}/{saved.CARD}" not in files)
