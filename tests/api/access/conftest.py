import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from rigs.api import Api
from trueup.api.changes import history
from trueup.api.changes import routes as changes
from trueup.api.dashboard import feed, pages
from trueup.api.identity.callers import Callers
from trueup.api.routes import build_logs, explanations, ignition, timelines
from trueup.api.service import service
from trueup.cli.main import program
from trueup.core.trust import init, users
from trueup.core.trust.state import Site
from trueup_schemas.access import TOKENS_ROUTE


class Copy(Api):
    """A copy of the API that checks real tokens, with a state directory of its own."""

    def __init__(self, plane, name):
        site = Site(api="https://unused.test", nats=("tls://unused.test",))
        self.state = init.create_state(plane.folder / name, site, None)
        callers = Callers(self.state.users)
        routes = [*callers.routes(), *changes.routes(b"key"), *history.routes(), *pages.routes()]
        routes += [feed.route(callers.authenticate), build_logs.ROUTE, explanations.ROUTE]
        routes += [*ignition.ROUTES, *timelines.routes()]

        def make(*where):
            api = service(
                *where, callers.authenticate, investigate=callers.investigate, routes=routes
            )
            return replace(api, tasks=(*api.tasks, *callers.tasks()))

        super().__init__(plane, make)
        self.admin = self.state.users.find("admin").token
        self.http = self.client(self.admin)

    def grant(self, user, role, *pools, **more):
        asked = {"user": user, "role": role, "pools": pools} | more
        return self.http.post(TOKENS_ROUTE, json=asked).raise_for_status().json()["token"]

    def kubeconfig(self, token):
        user = users.User(name="someone", token=token, read_only=False)
        path = self.plane.folder / f"{self.port}-{users.digest(token)}"
        path.write_text(users.kubeconfig(self.url, self.plane.authority.read_text(), user))
        return path

    def trueup(self, token, *words, manifests=()):
        """Run a command in this process. With --state, it uses neither the API nor the token."""
        login = () if "--state" in words else ("--kubeconfig", self.kubeconfig(token))
        words = [*map(str, (*words, *login))]
        text = "".join(json.dumps(getattr(it, "manifest", lambda it=it: it)()) for it in manifests)
        return CliRunner().invoke(program, words, input=text, catch_exceptions=False)


@pytest.fixture(scope="module")
def api(api_plane):
    return Copy(api_plane, "first")


@pytest.fixture(scope="module")
def other_copy(api_plane):
    return Copy(api_plane, "second")
