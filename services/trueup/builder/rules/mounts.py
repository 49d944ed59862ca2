"""The package repositories, keys and entitlements that a build's steps see, under MCO's names.

They are mounted, so they are in no layer. As in MCO, a change to them starts no build.
"""

from collections.abc import Mapping

from trueup.core.domain.view import View
from trueup_schemas.core import ConfigMap, Secret
from trueup_schemas.names import MCO_NAMESPACE
from trueup_schemas.resource import resource_key

READS = (ConfigMap, Secret)

Mounts = Mapping[str, Mapping[str, bytes]]
"""The files in each mounted folder, by name."""

_REPOSITORIES = "/etc/yum.repos.d"
_REPOSITORIES_KEY = resource_key(MCO_NAMESPACE, "etc-yum-repos-d")
_ENTITLEMENT = resource_key(MCO_NAMESPACE, "etc-pki-entitlement")
POOL_ENTITLEMENT = f"{_ENTITLEMENT}-"
"""A pool's name completes this key."""
_CLUSTER_ENTITLEMENT = resource_key("openshift-config-managed", "etc-pki-entitlement")


def secret_keys(pool_name: str) -> dict[str, tuple[str, ...]]:
    """For each folder, the Secrets that may fill it. The first one that exists is used."""
    return {
        "/etc/pki/entitlement": (POOL_ENTITLEMENT + pool_name, _ENTITLEMENT, _CLUSTER_ENTITLEMENT),
        "/etc/pki/rpm-gpg": (resource_key(MCO_NAMESPACE, "etc-pki-rpm-gpg"),),
        _REPOSITORIES: (_REPOSITORIES_KEY,),
    }


def of_pool(view: View, pool_name: str) -> Mounts:
    mounts: dict[str, Mapping[str, bytes]] = {}
    if config_map := view.get(ConfigMap, _REPOSITORIES_KEY):
        texts = {name: text.encode() for name, text in config_map.data.items()}
        mounts[_REPOSITORIES] = texts | config_map.binary_data
    for folder, keys in secret_keys(pool_name).items():
        if secret := next(filter(None, (view.get(Secret, key) for key in keys)), None):
            mounts[folder] = secret.data
    return mounts
