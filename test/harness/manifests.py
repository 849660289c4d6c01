"""Builders for the objects that tests apply. Each returns a plain dict, which a test may edit."""

from devtools.cluster.layout import BUSYBOX_IMAGE as BUSYBOX
from devtools.cluster.layout import TOOLS_IMAGE as TOOLS

__all__ = [
    "BUSYBOX",
    "TOOLS",
    "bearer_rule",
    "claim",
    "claim_policy",
    "credential",
    "egress_policy",
    "pod",
    "pool",
    "profile",
    "sandbox",
    "template",
]


def _template(name, image=BUSYBOX, command=("sleep", "infinity"), labels=None, **extra):
    """`container` and `spec` hold more fields for the container and for the pod."""
    container = {"name": "main", "image": image, "command": list(command)}
    container |= extra.pop("container", {})
    spec = {"terminationGracePeriodSeconds": 1, "containers": [container]} | extra.pop("spec", {})
    if extra:
        raise TypeError(f"unexpected arguments: {sorted(extra)}")
    return {"metadata": {"labels": labels or {"app": name}}, "spec": spec}


def pod(name, **options):
    """An ordinary pod, under runc unless `spec` names a class. It has the label app=NAME."""
    template = _template(name, **options)
    template["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod", **template}


def sandbox(name, **options):
    """Takes the options of `pod`."""
    return {
        "apiVersion": "agents.x-k8s.io/v1beta1",
        "kind": "Sandbox",
        "metadata": {"name": name},
        "spec": {"podTemplate": _template(name, **options)},
    }


def template(name, fields=None, **options):
    """Takes the options of `pod`, and in `fields` more of the template's own spec."""
    return {
        "apiVersion": "extensions.agents.x-k8s.io/v1beta1",
        "kind": "SandboxTemplate",
        "metadata": {"name": name},
        "spec": {"podTemplate": _template(name, **options)} | (fields or {}),
    }


def pool(name, replicas=1, template=None, strategy=None):
    """Of the template with the same name, unless another is given."""
    spec = {"replicas": replicas, "sandboxTemplateRef": {"name": template or name}}
    return {
        "apiVersion": "extensions.agents.x-k8s.io/v1beta1",
        "kind": "SandboxWarmPool",
        "metadata": {"name": name},
        "spec": spec | ({"updateStrategy": {"type": strategy}} if strategy else {}),
    }


def claim(name, pool, labels=None, **spec):
    """`labels` are the claim's own, and the other arguments are fields of its spec."""
    return {
        "apiVersion": "extensions.agents.x-k8s.io/v1beta1",
        "kind": "SandboxClaim",
        "metadata": {"name": name} | ({"labels": labels} if labels else {}),
        "spec": {"warmPoolRef": {"name": pool}} | spec,
    }


def egress_policy(name, *allow, labels=None):
    """Selects pods with the label app=NAME, unless `labels` says otherwise."""
    selector = {"matchLabels": {"app": name} if labels is None else labels}
    return {
        "apiVersion": "sunaba.dev/v1beta1",
        "kind": "EgressPolicy",
        "metadata": {"name": name},
        "spec": {"podSelector": selector, "allow": list(allow)},
    }


def profile(name, labels=None, **spec):
    """Selects as `egress_policy` does. The other arguments are fields of its spec."""
    selector = {"matchLabels": {"app": name} if labels is None else labels}
    return {
        "apiVersion": "sunaba.dev/v1beta1",
        "kind": "SandboxProfile",
        "metadata": {"name": name},
        "spec": {"podSelector": selector} | spec,
    }


def claim_policy(name, *allow, **selection):
    """Binds to the claim of the same name, unless given claimSelector or the like."""
    spec = (selection or {"claimName": name}) | {"allow": list(allow)}
    return egress_policy(name) | {"spec": spec}


def bearer_rule(host, secret, **fields):
    """Sends the token of a `credential` to the host."""
    bearer = {"secretKeyRef": {"name": secret, "key": "token"}}
    return {"hosts": [host], "credential": {"bearer": bearer, **fields}}


def credential(name, token, *hosts):
    """A Secret with the key `token`, marked as a credential for `hosts`."""
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": name,
            "labels": {"sunaba.dev/credential": "true"},
            "annotations": {"sunaba.dev/hosts": ",".join(hosts)},
        },
        "stringData": {"token": token},
    }
