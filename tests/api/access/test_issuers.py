import anyio
import httpx2

from trueup.api.identity.issuers import Issuer


def test_a_network_error_without_a_message_is_named_by_its_type(monkeypatch):
    def reset(request):
        raise httpx2.ReadError("")

    async def trouble():
        issuer = Issuer("https://issuer.test", "")
        client = httpx2.AsyncClient(transport=httpx2.MockTransport(reset))
        monkeypatch.setattr(issuer, "_client", lambda: client)
        await issuer.refresh()
        return issuer.trouble

    document = "https://issuer.test/.well-known/openid-configuration"
    assert anyio.run(trouble) == f"cannot reach {document}: ReadError"
