"""Mirror sets beside a pool's own registries.conf, held to what skopeo then does.

Every registry that skopeo is told of is one that these tests start on loopback.
"""

import random
import re
import subprocess
import tomllib
from dataclasses import dataclass

import pytest
import tomli_w

from builders import machine_config, mirror_set
from rigs.programs import require
from rigs.registry import Registry
from trueup.api.rules.admission.checks import admit
from trueup.api.rules.admission.parsing import parse
from trueup.core.domain import builtin
from trueup.core.domain.paths import REGISTRIES
from trueup.core.domain.refusal import Refused
from trueup.core.domain.view import Draft
from trueup.core.ignition import contents
from trueup.core.ignition.registries.edits import is_safe_edit
from trueup.render.rules import inputs
from trueup.render.rules.rendering import render
from trueup_schemas.pools import MachineConfigPool

NEVER, ALLOW = "NeverContactSource", "AllowContactingSource"
PULLS = {"Digest": "digest-only", "Tag": "tag-only"}
SCOPES = ("", "/a", "/a/b", "/a/b/os", "/ab")
REPOSITORIES = ("/a/b/os", "/a/os", "/ab/os")
COPIES = ("/one", "/two", "/three")


def view_of(*manifests):
    return Draft(
        records=[*builtin.RESOURCES, *(parse(manifest).resource for manifest in manifests)]
    )


def generated(own, *sets):
    """The registries.conf that nodes get. `own` is the pool's: its entries, or the whole file."""
    conf = own if isinstance(own, dict) else {"registry": own}
    view = view_of(machine_config("10-own", {REGISTRIES: tomli_w.dumps(conf)}).manifest(), *sets)
    spec = render("worker", inputs.selected(view, view.get(MachineConfigPool, "worker"))).spec
    return contents.file_bytes(spec.config.storage.files[0]).decode()


class Registries:
    """A source and a mirror. Both speak plain HTTP, so only an insecure entry can reach them."""

    def __init__(self, folder, source, mirror):
        self.source, self.mirror, self._conf = source.host, mirror.host, folder / "registries.conf"
        tails = {
            name.removeprefix(scope) for name in REPOSITORIES for scope in covering(name, SCOPES)
        }
        # The first copy is empty and the second has gaps, so that pulls have to move on.
        copies = [f"/three{tail}" for tail in tails] + [
            f"/two{tail}" for tail in sorted(tails)[::2]
        ]
        places = [(source, repository) for repository in (*REPOSITORIES, "/copy/a/os")]
        places += [(mirror, path) for path in copies]
        pushed = [registry.push(name[1:], {"name": "os"}) for registry, name in places]
        self.digest = pushed[0].partition("@")[2]
        self.holding = {image.partition("@")[0] for image in pushed}

    def insecure(self):
        return [{"location": host, "insecure": True} for host in (self.source, self.mirror)]

    def pull(self, conf, repository, by="Digest"):
        """Where skopeo looks for an image, in order, and whether it gets it."""
        self._conf.write_text(conf)
        image = self.source + repository + (f"@{self.digest}" if by == "Digest" else ":latest")
        command = [require("skopeo"), "--debug", f"--registries-conf={self._conf}", "inspect"]
        command += ["--raw", f"docker://{image}"]
        done = subprocess.run(command, env={"HOME": self._conf.parent}, capture_output=True)
        tried = re.findall(r'Trying to access \\"(\S+?)(?:@|:latest)', done.stderr.decode())
        assert tried, done.stderr
        return tried, done.returncode == 0


@pytest.fixture(scope="module")
def registries(tmp_path_factory, registry):
    folder = tmp_path_factory.mktemp("mirror")
    with Registry(folder) as mirror:
        yield Registries(folder, registry, mirror)


def covering(name, scopes):
    return [scope for scope in scopes if f"{name}/".startswith(f"{scope}/")]


def most_specific(name, scopes):
    return max(covering(name, scopes), key=len, default="")


@dataclass
class Settings:
    """Random settings, and what the manual says that they mean for one image."""

    own: dict
    sources: dict

    @classmethod
    def draw(cls, chance, registries):
        def copies():
            return [registries.mirror + e for e in chance.sample(COPIES, chance.randint(1, 2))]

        scopes = [registries.source + suffix for suffix in SCOPES]
        own = {entry["location"]: entry for entry in registries.insecure() if chance.random() < 0.9}
        for scope in chance.sample(scopes, chance.randint(0, 3)):
            entry = own[scope] = {"location": scope, "insecure": chance.random() < 0.8}
            entry |= chance.choice([{}, {}, {"blocked": True}, {"blocked": False}])
            if chance.random() < 0.4:
                pulls = chance.choice([{}, *({"pull-from-mirror": e} for e in PULLS.values())])
                entry["mirror"] = [{"location": e, "insecure": True} | pulls for e in copies()]
                entry["mirror-by-digest-only"] = not pulls and chance.random() < 0.5
        policies = {scope: chance.choice([None, NEVER, ALLOW]) for scope in scopes}
        sources = {
            by: {e: (copies(), policies[e]) for e in chance.sample(scopes, chance.randint(0, 2))}
            for by in PULLS
        }
        return cls(own, sources)

    def conf(self):
        sets = [
            mirror_set(f"set-{index}", scope, mirrors, by=by, mirrorSourcePolicy=policy)
            for by, sources in self.sources.items()
            for index, (scope, (mirrors, policy)) in enumerate(sources.items())
        ]
        return generated(list(self.own.values()), *sets)

    def places(self, name, by):
        """Each place to look, in order, with whether it can be reached."""
        scope, source = most_specific(name, self.own), most_specific(name, self.sources[by])
        entry = self.own.get(scope, {})
        default = "digest-only" if entry.get("mirror-by-digest-only") else PULLS[by]
        own = [
            (mirror["location"] + name.removeprefix(scope), True)
            for mirror in entry.get("mirror", ())
            if mirror.get("pull-from-mirror", default) == PULLS[by]
        ]
        listed = [
            (mirror + name.removeprefix(source), bool(covering(mirror, self.own)))
            for mirror in self.sources[by].get(source, ((), None))[0]
        ]
        mirrors = own + listed if scope == source else max(scope, source, key=len) == scope and own
        last = name, bool(entry.get("insecure")) and not self.blocked(name)
        return [*(mirrors or listed), last]

    def blocked(self, name):
        scope = most_specific(name, self.own)
        blocked = self.own.get(scope, {}).get("blocked")
        said = [(scope, ALLOW)] if blocked is False else []
        for sources in self.sources.values():
            if source := most_specific(name, sources):
                said.append((source, sources[source][1]))
        ranked = sorted((len(scope), policy == NEVER) for scope, policy in said if policy)
        return blocked or bool(ranked and ranked[-1][1])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_skopeo_pulls_and_refuses_what_random_settings_say(registries, seed):
    settings = Settings.draw(random.Random(seed), registries)
    conf = settings.conf()
    for repository in REPOSITORIES:
        for by in PULLS:
            tried, found = [], False
            for place, reachable in settings.places(registries.source + repository, by):
                tried.append(place)
                if found := reachable and place in registries.holding:
                    break
            assert registries.pull(conf, repository, by) == (tried, found), (by, settings, conf)


@pytest.mark.slow
def test_a_blocked_repository_keeps_the_mirror_of_its_namespace(registries):
    source, mirror = registries.source, registries.mirror
    own = [*registries.insecure(), {"location": f"{source}/a/os", "blocked": True}]
    conf = generated(own, mirror_set("wide", f"{source}/a", [f"{mirror}/three"]))
    assert registries.pull(conf, "/a/os") == ([f"{mirror}/three/os"], True)
    assert registries.pull(conf, "/a/os", "Tag") == ([f"{source}/a/os"], False)


@pytest.mark.slow
def test_a_mirror_inside_the_source_that_it_blocks_is_still_reached(registries):
    source = registries.source
    inside = mirror_set("a", source, [f"{source}/copy"], mirrorSourcePolicy=NEVER)
    conf = generated(registries.insecure(), inside)
    assert registries.pull(conf, "/a/os") == ([f"{source}/copy/a/os"], True)
    assert registries.pull(conf, "/ab/os") == ([f"{source}/copy/ab/os", f"{source}/ab/os"], False)


@pytest.mark.slow
def test_a_file_in_the_first_format_keeps_its_meaning_beside_mirrors(registries):
    source, mirror = registries.source, registries.mirror
    lists = {"insecure": {"registries": [source, mirror]}, "block": {"registries": [source]}}
    conf = generated({"registries": lists}, mirror_set("a", f"{source}/a", [f"{mirror}/three"]))
    assert registries.pull(conf, "/a/os") == ([f"{mirror}/three/os"], True)
    assert registries.pull(conf, "/a/os", "Tag") == ([f"{source}/a/os"], False)


@pytest.mark.slow
def test_a_source_under_a_redirected_prefix_is_still_redirected(registries):
    source, mirror = registries.source, registries.mirror
    own = [{"prefix": f"{source}/a", "location": f"{mirror}/three", "insecure": True}]
    conf = generated(own, mirror_set("a", f"{source}/a/b", [f"{mirror}/one"]))
    assert registries.pull(conf, "/a/b/os") == ([f"{mirror}/one/os", f"{mirror}/three/b/os"], True)


@pytest.mark.slow
def test_blocking_a_source_that_a_prefix_leads_to_leaves_the_file_readable(registries):
    source, mirror = registries.source, registries.mirror
    own = [*registries.insecure(), {"prefix": f"{source}/ab", "location": f"{source}/a"}]
    never = mirror_set("a", f"{source}/a", [f"{mirror}/three"], mirrorSourcePolicy=NEVER)
    assert registries.pull(generated(own, never), "/a/os") == ([f"{mirror}/three/os"], True)


def test_a_wildcard_reaches_narrower_entries_but_spares_its_own_mirror():
    own = [{"location": "a.corp.test/team", "insecure": True}, {"location": "corp.test"}]
    wide = mirror_set("a", "*.corp.test", ["m.corp.test/all"], mirrorSourcePolicy=NEVER)
    team, outside, _, mirror = tomllib.loads(generated(own, wide))["registry"]
    moved = {"location": "m.corp.test/all/team", "pull-from-mirror": "digest-only"}
    assert team == own[0] | {"blocked": True, "mirror": [moved]}
    assert (outside, mirror) == (own[1], {"location": "m.corp.test/all"})


def test_nested_sources_of_one_kind_do_not_interact():
    wide = mirror_set("a", "a.test", ["m.test/wide"], mirrorSourcePolicy=NEVER)
    narrow = mirror_set("b", "a.test/os", ["m.test/narrow"])
    both, alone = (tomllib.loads(generated([], *e))["registry"] for e in ([wide, narrow], [narrow]))
    assert both[1:] == alone


@pytest.mark.parametrize(
    ("wider", "kept", "safe"),
    [
        ({"blocked": True}, {"blocked": True}, True),
        ({"blocked": True}, {}, False),
        ({"insecure": True}, {}, False),
        ({"mirror": [{"location": "m.test", "pull-from-mirror": "tag-only"}]}, {}, False),
        ({"mirror": [{"location": "m.test", "pull-from-mirror": "digest-only"}]}, {}, True),
    ],
)
def test_a_narrower_entry_needs_no_drain_only_if_it_keeps_what_applied(wider, kept, safe):
    old = [{"location": "a.test"} | wider]
    mirror = {"location": "n.test", "pull-from-mirror": "digest-only"}
    new = [*old, {"location": "a.test/os", "mirror": [mirror]} | kept]
    assert is_safe_edit(*(tomli_w.dumps({"registry": e}).encode() for e in (old, new))) == safe


def test_of_two_entries_with_one_scope_only_a_change_to_the_first_needs_a_drain():
    def conf(*mirrors):
        entries = [{"location": "a.test", "mirror": [{"location": name}]} for name in mirrors]
        return tomli_w.dumps({"registry": entries}).encode()

    assert not is_safe_edit(conf("m.test", "n.test"), conf("n.test"))
    assert is_safe_edit(conf("m.test", "n.test"), conf("m.test"))


def with_policy(name, policy, by="Digest"):
    return mirror_set(name, "a.test", ["m.test"], by=by, mirrorSourcePolicy=policy)


def test_a_second_policy_for_a_source_is_refused_naming_both():
    view = view_of(with_policy("strict", NEVER))
    with pytest.raises(Refused, match=f"is {ALLOW} for a.test.*{NEVER}.*DigestMirrorSet strict"):
        admit(view, None, parse(with_policy("loose", ALLOW, "Tag")).resource)
    assert admit(view, None, parse(with_policy("unset", None, "Tag")).resource) == ()
    old, new = (parse(with_policy("strict", policy)).resource for policy in (NEVER, ALLOW))
    assert admit(view, old, new) == ()


def test_two_policies_in_one_set_are_refused():
    both = with_policy("both", NEVER)
    both["spec"]["imageDigestMirrors"] += with_policy("", ALLOW)["spec"]["imageDigestMirrors"]
    with pytest.raises(Refused, match=rf"\[0\].mirrorSourcePolicy: is {NEVER}.*{ALLOW}.*\[1\]"):
        parse(both)


def test_stored_sets_that_disagree_can_be_kept_with_a_warning_or_deleted():
    loose = with_policy("loose", ALLOW, "Tag")
    view, stored = view_of(with_policy("strict", NEVER), loose), parse(loose).resource
    assert [NEVER in warning.message for warning in admit(view, stored, stored)] == [True]
    assert admit(view, stored, None) == ()
