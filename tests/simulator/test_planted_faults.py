"""Each bug that the Machine Config Operator had is put back, and the simulator must find it."""

import asyncio
import itertools

import pytest
from msgspec.structs import replace

from rigs.waiting import progressed
from trueup.agent.images.pinning import Pinner
from trueup.agent.upgrading import Upgrader
from trueup.bootimage.rules import verdicts
from trueup.builder.rules import containerfiles, pruning, reuse, statuses
from trueup.core.containers.facts import Facts
from trueup.core.domain import digests
from trueup.core.ignition.changes import Changes
from trueup.core.runtime import transactions
from trueup.core.runtime.errors import Conflict
from trueup.core.runtime.runtime import Runtime
from trueup.gateway.rules import deliveries
from trueup.rollout.rules import (
    assignments,
    canary,
    fleet,
    pins,
    pool_settings,
    queue,
    reconcile,
)
from trueup.simulator.parts.store import MemoryStore
from trueup.simulator.run import simulate
from trueup.simulator.world import Feature, World
from trueup_schemas.assignments import Assignment, BootFallback
from trueup_schemas.bootimages import Listing
from trueup_schemas.builds import Build, BuildState
from trueup_schemas.ledger import Ledger

pytestmark = pytest.mark.slow

RUNS = 400
"""Far more than any needs, as a change to the product changes what each seed does."""


def run(seed):
    progressed()
    return simulate(seed)


def first_breach(promise, *features, saying=""):
    """Among the runs that have these features. A bug may break other promises on the way."""
    seeds = (n for n in itertools.count() if {*features} <= {*World(n).features})
    broken = (o for o in map(run, itertools.islice(seeds, RUNS)) if o.breach)
    found = next(
        (o for o in broken if o.breach.promise == promise and saying in o.breach.message), None
    )
    assert found, f"{RUNS} runs kept {promise}"
    assert simulate(found.seed) == found
    return found


def caught(promise, *features):
    return first_breach(promise, *features).breach.message


def last_success(view, pool):
    builds = [b for b in view.all(Build).values() if b.recipe.pool == pool]
    good = [build for build in builds if build.state is BuildState.SUCCEEDED]
    return max(good, key=lambda build: build.ended, default=None)


def test_duplicate_pins_a_node_in_two_pools_lists_a_set_for_each(monkeypatch):
    def for_each_pool(view, membership):
        return tuple(pin for pool in membership.matched for pin in pins.pins_for(view, pool))

    monkeypatch.setattr(pins, "pins_of_member", for_each_pool)
    assert caught("true-status", Feature.PINS, Feature.INFRA).endswith(
        "lists a PinnedImageSet twice"
    )


def test_duplicate_pins_a_pull_that_an_edit_interrupts_is_a_failure(monkeypatch):
    want = Pinner.want

    def interrupting(self, sets, *rest):
        for image in self._images.values() if sets != self._sets else ():
            image.error = "" if image.held else "context canceled"
        want(self, sets, *rest)

    monkeypatch.setattr(Pinner, "want", interrupting)
    assert caught("quiet", Feature.PINS).endswith("reports a failed pin, though no pull failed")


def test_paused_pool_it_is_updated_as_no_node_has_been_told_of_the_change(monkeypatch):
    def rolled_out(pool, truly=fleet.Pool.rolled_out.func):
        return bool(pool.pause and pool.goal.target) or truly(pool)

    monkeypatch.setattr(fleet.Pool, "rolled_out", property(rolled_out))
    assert " is Updated, but " in caught("true-status", Feature.IMAGES)


def test_paused_pool_the_newest_image_is_paired_with_the_present_config(monkeypatch):
    result = statuses.result

    def newest(view, pool, asked, resolution, build):
        if build and build.state is BuildState.SUCCEEDED:
            build = last_success(view, pool) or build
        return result(view, pool, asked, resolution, build)

    monkeypatch.setattr(statuses, "result", newest)
    assert caught("one-target", Feature.IMAGES).endswith(("built from another", "did not call for"))


def test_corrected_build_an_image_that_is_not_an_os_is_offered(monkeypatch):
    monkeypatch.setattr(containerfiles, "first_error", lambda text: None)
    monkeypatch.setattr(Facts, "derives_from", lambda self, base: True)
    assert caught("early-refusal", Feature.IMAGES).endswith(
        "an image that must not have been built"
    )


def test_corrected_build_an_image_is_pruned_while_nodes_need_it(monkeypatch):
    monkeypatch.setattr(pruning, "_targets", lambda view: ())
    assert caught("way-back", Feature.IMAGES).endswith("runs was pruned")


def test_an_image_is_kept_through_a_change_that_needs_a_reboot(monkeypatch):
    monkeypatch.setattr(reuse, "difference", lambda *_: reuse.Difference(Changes()))
    assert caught("one-target", Feature.IMAGES).endswith(("built from another", "did not call for"))


def test_every_change_builds_an_image(monkeypatch):
    monkeypatch.setattr(reuse, "difference", lambda *_: reuse.NEEDS_A_BUILD)
    assert caught("quiet", Feature.IMAGES).endswith("a change that needs no reboot")


def test_custom_boot_image_any_image_is_taken_for_stock(monkeypatch):
    monkeypatch.setattr(verdicts, "_listing", lambda *_: Listing(architecture="x86_64", release=""))
    assert caught("hands-off", Feature.MACHINES).startswith("the custom boot image")


def test_failed_rebuild_an_old_success_hides_a_new_failure(monkeypatch):
    result = statuses.result

    def forgiving(view, pool, asked, resolution, build):
        good = last_success(view, pool)
        if build and build.state is BuildState.FAILED and good:
            same_config = good.recipe == replace(
                build.recipe, containerfiles=good.recipe.containerfiles
            )
            build = good if same_config else build
        return result(view, pool, asked, resolution, build)

    monkeypatch.setattr(statuses, "result", forgiving)
    assert caught("true-status", Feature.IMAGES).endswith(("or built", "ImageBuildDegraded=True"))


def test_a_pool_with_no_nodes_counts_as_having_proved_its_target(monkeypatch):
    advance = reconcile.advance

    def trusting(pool, *rest):
        progress = advance(pool, *rest)
        return progress if pool.nodes else replace(progress, last_good=pool.target)

    with monkeypatch.context() as planted:
        planted.setattr(reconcile, "advance", trusting)
        found = first_breach("canary-first", Feature.POLICY, Feature.INFRA)
    assert simulate(found.seed).breach is None


def test_new_per_node_values_skip_the_steps(monkeypatch):
    monkeypatch.setattr(canary, "for_values", lambda pool: None)
    assert "granted new values" in caught("canary-first", Feature.POLICY, Feature.PER_NODE)


def test_a_new_agent_is_kept_before_it_has_reached_the_control_plane(monkeypatch):
    async def trusting(*_):
        pass

    monkeypatch.setattr(Upgrader, "_prove_itself", trusting)
    assert caught("way-back", Feature.AGENTS).endswith("is left with the agent 4.0-offline")


def test_every_agent_is_sent_the_whole_assignment(monkeypatch):
    monkeypatch.setattr(deliveries, "tailored", lambda delivery, facts: delivery)
    assert caught("early-refusal", Feature.AGENTS).endswith("what its agent would ignore")


def test_a_new_agent_skips_the_steps(monkeypatch):
    def same_config(one, other):
        return bool(one and other and (one.blob, one.image) == (other.blob, other.image))

    monkeypatch.setattr(canary, "same_contents", same_config)
    assert first_breach("canary-first", Feature.POLICY, Feature.AGENTS, saying="had soaked")


def test_a_reboot_has_no_time_limit(monkeypatch):
    monkeypatch.setattr(assignments, "_is_overdue", lambda *_: False)
    assert "never returned" in caught("true-status")


def test_a_change_is_made_the_default_before_it_has_booted(monkeypatch):
    monkeypatch.setattr(pool_settings, "setting_of", lambda _: BootFallback(enabled=False))
    assert caught("way-back", Feature.BAD_CONFIGS).endswith("nothing will undo that")


def test_a_store_that_lets_a_stale_copy_bring_back_a_deleted_record(monkeypatch):
    monkeypatch.setattr(MemoryStore, "_absent_since", lambda *_: 0)
    assert caught("undo", Feature.DOUBLED).endswith("whose deletion it had not seen")


def test_readers_do_not_wait_for_a_transaction(monkeypatch):
    let_through = transactions.Gate.let_through

    def at_once(self, entries):
        let_through(self, entries)
        return entries

    monkeypatch.setattr(transactions.Gate, "let_through", at_once)
    assert caught("whole-change", Feature.CHANGES).endswith("has a part of a change")


def test_a_rollback_leaves_the_records_that_the_transaction_had_not_reached(monkeypatch):
    put_back = transactions._put_back

    async def only_written(store, saved, by):
        now = [await store.read(old.kind, old.key) for old in saved.entries]
        pairs = zip(saved.entries, now, strict=True)
        reached = [old for old, new in pairs if old.revision != (new.revision if new else 0)]
        return await put_back(store, replace(saved, entries=reached), by)

    monkeypatch.setattr(transactions, "_put_back", only_written)
    assert caught("whole-change", Feature.CHANGES) == "the store has a part of a change"


def test_a_budget_that_is_checked_and_then_spent_with_no_compare_and_set(monkeypatch):
    write = Runtime._write

    async def regardless(self, step, *rest):
        while True:
            try:
                return await write(self, step, *rest)
            except Conflict:
                if step.kind not in (Ledger, Assignment):
                    raise
                latest = await self.store.read(step.kind.__name__, step.key)
                step = replace(step, replaces=latest.revision if latest else 0)

    def any_order(self, node):
        return (
            not node.holds_slot,
            digests.of_values(node.name, asyncio.current_task().serial),
            node.name,
        )

    # Copies that pick the same node hide the race. By itself, disagreeing does no harm.
    monkeypatch.setattr(queue.Order, "__call__", any_order)
    with monkeypatch.context() as racing:
        racing.setattr(Runtime, "_write", regardless)
        found = first_breach("budget", Feature.DOUBLED)
    assert "are out of service" in found.breach.message
    assert simulate(found.seed).breach is None
