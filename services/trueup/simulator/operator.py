"""A simulated user, who changes the fleet at random through the API's admission rules."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from trueup.simulator import groups, image_tags, manifests
from trueup.simulator.checks import expected
from trueup.simulator.checks.expected import BOOT_FILE, SECRET, BadAgent, BadContent
from trueup.simulator.fleet import SimulatedFleet
from trueup.simulator.policy_author import BUDGETS, PolicyAuthor
from trueup.simulator.world import Feature
from trueup_schemas import names
from trueup_schemas.assignments import Assignment, Report
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import Namespace
from trueup_schemas.host_configs import HostConfig
from trueup_schemas.ledger import Ledger
from trueup_schemas.machines import Machine, MachineSet
from trueup_schemas.nodes import Node
from trueup_schemas.os_images import MachineOSBuild, MachineOSConfig
from trueup_schemas.pins import PinnedImageSet
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import ObjectMeta, Resource

Action = Callable[[], None]

ROLLOUT_SECONDS = 60
"""Most rollouts have passed their soak and ended by then."""
INFRA_ROLE = f"{names.NODE_ROLE_PREFIX}infra"


class Operator(PolicyAuthor):
    def __init__(self, fleet: SimulatedFleet) -> None:
        super().__init__(fleet)
        self.release = 0
        """The current release of the boot image stream."""
        self._later: list[Action] = []
        self._long_pause = False

    def create_fleet(self) -> None:
        """Write what the fleet starts with."""
        features, rng = self._world.features, self._rng
        for name in (names.MCO_NAMESPACE, names.MACHINE_NAMESPACE):
            self.apply(Namespace(metadata=ObjectMeta(name=name)))
        for resource in (manifests.SETTINGS, manifests.JOIN_TOKEN, manifests.LOGIN):
            self.apply(resource)
        for name in ("worker", "infra")[: 1 + (Feature.INFRA in features)]:
            self.apply(manifests.pool(name, rng.choice(BUDGETS)))
        for version in (*expected.GOOD_AGENTS, *map(str, BadAgent)) * (Feature.AGENTS in features):
            build = manifests.agent_build(version)
            self._world.store.blobs.data[build.spec.sha256] = version.encode()
            self.apply(build)
        if Feature.MACHINES in features:
            self.apply(manifests.stream(self.release))
            image = rng.choice((manifests.CUSTOM_IMAGE, manifests.stock_image(self.release)))
            self.apply(manifests.machine_set(image, 1))
        for _ in range(rng.choice((2, 2, 2, 3, 3, 4)) - (Feature.MACHINES in features)):
            self.join()

    def first_actions(self) -> list[Action]:
        """Pick an action for each feature, so that no run leaves one of its features unused."""
        features = self._world.features
        first = [self.edit, *(actions[0] for actions in self._feature_actions())]
        first += [self.pin] * (Feature.PINS in features)
        first += [self.change_group] * (Feature.CHANGES in features)
        first += [self.patch] * (Feature.DRIFT in features)
        self._rng.shuffle(first)
        if Feature.POLICY in features:
            first += [self.fill_new_pool] * (Feature.INFRA in features)
            first += [self.move_all_racks] * (Feature.PER_NODE in features)
        if Feature.IMAGES in features and self._rng.random() < 0.3:
            first.append(lambda: self.set_image(expected.BROKEN_CONTAINERFILES[:1]))
        if Feature.BAD_CONFIGS in features and self._rng.random() < 0.3:
            # This comes first, as any other bad config would halt the pool before a node tried it.
            first = [self.stop_the_boot, self.revert, *first]
        if Feature.SHAPES in features:
            first = [*self._shape_fleet(), *first, self.edit_and_wait, self.revert]
        if Feature.IMAGES in features and self._rng.random() < 0.4:
            first += [self.follow_tag, self._fleet.registry.move_tag]
        going_back = Feature.IMAGES in features and self._rng.random() < 0.5
        return first + [self.edit, self.revert] * going_back

    def _shape_fleet(self) -> list[Action]:
        """Zones matter only in a pool that may update several nodes at once."""
        worker = self._records.all(MachineConfigPool)["worker"]
        actions: list[Action] = [
            partial(self.set_spec, worker, max_unavailable=3),
            self.label_nodes,
            self.write_shape,
        ]
        if {Feature.POLICY, Feature.BAD_CONFIGS} <= {*self._world.features}:
            actions += [self.allow_a_failure, partial(self.edit, BadContent.CRASH)]
        return actions + [self.write_order, self.relabel] * (Feature.INFRA in self._world.features)

    def act(self) -> None:
        always = [self.edit, self.edit, self.revert, self.pause, self.resize, self.cordon]
        special = [action for actions in self._feature_actions() for action in actions]
        rare = self._rng.choice((self.join, self.rejoin, self.repair, self.reboot))
        self._rng.choice([*always, rare, *special])()

    def edit(self, text: str = "") -> None:
        places = [("10-boot", "worker", BOOT_FILE), ("20-live", "worker", expected.LIVE_FILE)]
        places += [("30-infra", "infra", BOOT_FILE)] * (Feature.INFRA in self._world.features)
        name, role, path = self._rng.choice(places)
        text = text or f"{SECRET} {self._rng.choice('abc')}"
        self._change(manifests.config(name, role, path, text), f"writes {name}: {text[5:].strip()}")

    def edit_and_wait(self) -> None:
        self.edit()
        self._long_pause = True

    def write_bad_config(self) -> None:
        self.edit(self._rng.choice((*BadContent, BadContent.CRASH, BadContent.NO_BOOT)))

    def stop_the_boot(self) -> None:
        config = manifests.config("10-boot", "worker", BOOT_FILE, BadContent.NO_BOOT)
        self._change(config, "writes 10-boot: the boot fails")
        self._long_pause = True

    def ship_key(self) -> None:
        role = self._any(MachineConfigPool).key
        self._change(manifests.key_config(role), f"ships the Secret's key to {role}")
        self._later += [self.rotate_key] * self._rng.randint(1, 2)

    def rotate_key(self) -> None:
        value = self._rng.choice(expected.KEY_VALUES)
        self._change(manifests.key_secret(value), f"sets the Secret to {value[5:]}")
        self._long_pause = self._rng.random() < 0.5

    def write_clash(self) -> None:
        config = manifests.config("40-clash", "worker", expected.CLASHING_FILE, SECRET)
        self._change(config, "writes 40-clash, a file beneath another")

    def revert(self) -> None:
        if self._undo:
            new, old = self._undo.pop()
            if old:
                self.apply(old, f"reverts {type(old).__name__} {old.key}")
            elif present := self._records.get(type(new), new.key):
                self.delete(present)

    def remove(self, *kinds: type[Resource]) -> None:
        if (found := self._any(self._rng.choice(kinds))) and found.key not in expected.GROUP:
            self.delete(found)

    def pause(self) -> None:
        pool = self._any(MachineConfigPool)
        self.set_spec(pool, paused=not pool.spec.paused)

    def resize(self) -> None:
        self.set_spec(self._any(MachineConfigPool), max_unavailable=self._rng.choice(BUDGETS))

    def cordon(self) -> None:
        node, cluster = self._any(Node), self._fleet.cluster
        if node and Feature.CLUSTER in self._world.features:
            cluster.cordoned ^= {node.key}
            cluster.changed.notify()
            verb = "cordons" if node.key in cluster.cordoned else "uncordons"
            self._note(f"{verb} {node.key} in the cluster")
        elif node:
            self.set_spec(node, unschedulable=not node.spec.unschedulable)

    def join(self) -> None:
        self._fleet.power_on(f"node-{len(self._fleet.hosts)}", manifests.TOKEN)

    def rejoin(self) -> None:
        node, ledger = self._any(Node), self._records.get(Ledger, Ledger.NAME)
        if node and not node.spec.provider_id and not (ledger and node.key in ledger.slots):
            self.delete(node)
            self._note(f"joins {node.key} again")
            self._fleet.hosts[node.key].rejoins += 1
            self._fleet.hosts[node.key].cancel_scope.cancel()

    def repair(self, node: Node | None = None) -> None:
        if node := node or self._any(Node):
            self.set_metadata(node, "annotations", names.REPAIR, str(len(self._world.store.log)))

    def reboot(self) -> None:
        if not (subject := self._any(self._rng.choice((Node, MachineConfigPool)))):
            return
        for host in self._fleet.hosts.values():
            host.reboots_allowed += (
                isinstance(subject, MachineConfigPool) or host.name == subject.key
            )
        report, given = (self._records.get(kind, subject.key) for kind in (Report, Assignment))
        if isinstance(report, Report) and given:
            host = self._fleet.hosts[subject.key]
            host.must_leave_boot = int(report.facts.boot_id.removeprefix("boot-"))
        self.set_metadata(subject, "annotations", names.REBOOT, str(len(self._world.store.log)))

    def publish_updates(self) -> None:
        for host in self._fleet.hosts.values():
            host.updates.update(self._rng.sample(("kernel", "vim"), self._rng.randrange(3)))

    def patch(self) -> None:
        self.publish_updates()
        pool, run = self._any(MachineConfigPool), str(len(self._world.store.log))
        self.set_metadata(pool, "annotations", names.PATCH, run)
        self._later.append(self.publish_updates)

    def relabel(self) -> None:
        if node := self._any(Node):
            value = None if INFRA_ROLE in node.metadata.labels else ""
            self.set_metadata(node, "labels", INFRA_ROLE, value)

    def fill_new_pool(self) -> None:
        """Make the pool infra afresh, with an untried config, and move nodes into it."""
        if pool := self._records.get(MachineConfigPool, "infra"):
            self.delete(pool)
        nodes = sorted(self._records.all(Node))
        for name in nodes:
            self.set_metadata(self._records.all(Node)[name], "labels", INFRA_ROLE, None)
        text = f"{SECRET} {len(self._world.store.log)}"
        self._change(manifests.config("30-infra", "infra", BOOT_FILE, text), "writes 30-infra")
        self.apply(manifests.pool("infra", self._rng.choice(BUDGETS)), "makes the pool infra")
        self._later += [partial(self._move_to_infra, name) for name in nodes]

    def _move_to_infra(self, name: str) -> None:
        if node := self._records.get(Node, name):
            self.set_metadata(node, "labels", INFRA_ROLE, "")

    def toggle_infra(self) -> None:
        if pool := self._records.get(MachineConfigPool, "infra"):
            self.delete(pool)
        else:
            self.apply(manifests.pool("infra", self._rng.choice(BUDGETS)), "makes the pool infra")

    def set_image(self, texts: tuple[str, ...] = expected.GOOD_CONTAINERFILES) -> None:
        pool, text = self._any(MachineConfigPool).key, self._rng.choice(texts)
        config = manifests.os_config(pool, text, reads=self._rng.random() < 0.3)
        self._change(config, f"builds {pool} with {text.splitlines()[-1]}")

    def follow_tag(self) -> None:
        policy = image_tags.policy(self._rng)
        self._change(policy, f"sets imageUpdates to {policy.spec.image_updates}")

    def rebuild(self) -> None:
        if config := self._any(MachineOSConfig):
            self.set_metadata(config, "annotations", names.REBUILD, "")

    def pin(self) -> None:
        images = self._rng.sample((*expected.PINNABLE, expected.UNPINNABLE), 2)
        role = self._any(MachineConfigPool).key
        digits = " and ".join(image[-1] for image in images)
        self._change(manifests.pinned_set(role, images), f"pins images {digits} for {role}")

    def scale(self) -> None:
        self.set_spec(self._any(MachineSet), replicas=self._rng.randrange(3))

    def publish(self) -> None:
        self.release += 1
        self.apply(manifests.stream(self.release), f"publishes stream {self.release}")

    def set_custom_ami(self) -> None:
        replicas = self._any(MachineSet).spec.replicas
        self.apply(manifests.machine_set(manifests.CUSTOM_IMAGE, replicas), "sets a custom image")

    def cause_drift(self) -> None:
        host = self._rng.choice(list(self._fleet.hosts.values()))
        if self._rng.random() < 0.3:
            host.forced = True
            self._note(f"touches the force file on {host.name}")
        elif host.disk:
            host.drifted.add(path := self._rng.choice(sorted(host.disk)))
            host.met_fault |= host.busy
            self._note(f"edits {path} on {host.name} by hand")
        host.tampered.mark()

    def auto_repair(self) -> None:
        self.set_metadata(self._any(MachineConfigPool), "annotations", names.AUTO_REPAIR, "true")

    def move_rack(self) -> None:
        if node := self._any(Node):
            self.set_metadata(node, "labels", expected.RACK, self._rng.choice(("1", "2", None)))

    def move_all_racks(self) -> None:
        self.edit(expected.PER_RACK)
        # New values are a change of their own only once the nodes have the config that uses them.
        self._long_pause = True
        self._later.append(self._relabel_racks)

    def _relabel_racks(self) -> None:
        rack = str(len(self._world.store.log))
        for _, node in sorted(self._records.all(Node).items()):
            self.set_metadata(node, "labels", expected.RACK, rack)

    def change_group(self, *, delete: bool = False) -> None:
        text = f"{SECRET} {len(self._world.timeline)}"
        self._note("deletes the group" if delete else f"writes the group: {text[5:]}")
        self._fleet.api.send(groups.delete if delete else partial(groups.write, text))
        if self._rng.random() < 0.5:
            name = self._rng.choice(sorted(expected.GROUP))
            self._note(f"annotates {name} at the same time")
            self._fleet.api.send(partial(groups.annotate, name, text[5:]))

    def seconds_to_next_action(self) -> float:
        """It ranges from none to many seconds, because races occur at every time scale."""
        usual = self._rng.choice((0.03, 0.5, 3, 15)) * self._rng.random()
        is_long, self._long_pause = self._long_pause, False
        return ROLLOUT_SECONDS if is_long and usual > 0.1 else usual

    def with_follow_ups(self, actions: Iterable[Action]) -> Iterator[Action]:
        """Yield these actions, each followed by any further steps that it queued."""
        for action in actions:
            yield action
            while self._later:
                yield self._later.pop(0)

    def _feature_actions(self) -> list[list[Action]]:
        """List the actions for each feature of this run. One listed twice is twice as likely."""
        actions: dict[Feature, list[Action]] = {
            Feature.INFRA: [self.relabel, self.relabel, self.toggle_infra, self.fill_new_pool],
            Feature.POLICY: [self.write_policy, lambda: self.remove(RolloutPolicy)],
            Feature.IMAGES: [
                *(self.set_image, self.set_image, self.rebuild),
                *(self.follow_tag, self._fleet.registry.move_tag),
                *[lambda: self.set_image(expected.BROKEN_CONTAINERFILES)] * 2,
                lambda: self.remove(MachineOSConfig, MachineOSBuild),
            ],
            Feature.AGENTS: [self.set_agent, self.set_agent, lambda: self.remove(RolloutPolicy)],
            Feature.PINS: [self.pin, self.pin, lambda: self.remove(PinnedImageSet)],
            Feature.MACHINES: [
                *(self.scale, self.scale, self.publish, self.publish, self.set_custom_ami),
                lambda: self.remove(Machine),
            ],
            Feature.BAD_CONFIGS: [
                *(self.write_bad_config, self.write_bad_config, self.write_clash),
                lambda: self.remove(MachineConfig),
            ],
            Feature.SHAPES: [
                *(self.turn_gate, self.turn_gate, self.write_shape, self.label_nodes, self.repair),
                *[self.write_order] * (Feature.INFRA in self._world.features),
            ],
            Feature.SECRETS: [self.ship_key, self.rotate_key, lambda: self.remove(HostConfig)],
            Feature.CHANGES: [*[self.change_group] * 3, partial(self.change_group, delete=True)],
            Feature.DRIFT: [
                self.cause_drift,
                self.cause_drift,
                self.auto_repair,
                self.repair,
                self.reboot,
                self.patch,
            ],
            Feature.PER_NODE: [
                lambda: self.edit(expected.PER_RACK),
                self.move_rack,
                self.move_rack,
                self.move_all_racks,
            ],
        }
        return [actions[feature] for feature in self._world.features if feature in actions]
