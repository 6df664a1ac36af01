"""Values for the Helm chart, and lookups in its rendered objects."""

MINIMAL_VALUES = {
    "settings": {"kafka": {"bootstrap_servers": "kafka:9092"}, "redis": {"url": "redis://redis"}},
    "storeClaim": "models",
}
PASSWORD = {"name": "login", "key": "password"}
CA = {"name": "authority", "key": "ca.crt"}
OAUTH_SETTINGS = {
    "sasl_mechanism": "OAUTHBEARER",
    "username": "client",
    "oauth_token_url": "https://login.example.com/token",
    "oauth_scope": "read write",
    "oauth_extensions": "logicalCluster=a,identityPoolId=b",
}


def get_pod(objects, name="Deployment/news-worker"):
    return objects[name]["spec"]["template"]["spec"]


def get_pods(objects):
    others = [name for name in objects if name.startswith(("Deployment/", "Job/"))]
    return [get_pod(objects, name) for name in dict.fromkeys(["Deployment/news-worker", *others])]
