import gc
import os
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from slugline.settings import ENVIRONMENT_PREFIX, Settings
from tests.support.models import save_tiny_model, train_checkpoint, train_method_checkpoint
from tests.support.news import make_headlines, make_multi_label_headlines
from tests.support.scheduling import compute_sort_keys

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A developer's shell may point at a real deployment.
for name in [name for name in os.environ if name.startswith(ENVIRONMENT_PREFIX)]:
    del os.environ[name]
# Several test processes share the cores, and idle threads of torch and OpenBLAS would spin on them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The tests start hundreds of processes, each of which would otherwise compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    tests_directory = Path(__file__).parent
    paths = {item.path: item.path.relative_to(tests_directory, walk_up=True) for item in items}
    sort_keys = compute_sort_keys(paths.values())
    items.sort(key=lambda item: sort_keys[paths[item.path]])


@pytest.fixture(scope="session", autouse=True)
def freeze_imported_objects():
    """Keep the garbage collector from traversing torch's and Transformers' objects repeatedly."""
    gc.freeze()
    yield
    gc.unfreeze()  # or Triton's bindings report their types as leaked at exit


@pytest.fixture(scope="session")
def stack():
    # It is imported here, so that the GPU tests need no Kafka client.
    from slugline.local.stack import open_local_stack

    with open_local_stack(Settings()) as local_stack:
        yield local_stack


@pytest.fixture
def deployment(stack, tmp_path):
    from tests.support.deployment import Deployment

    for server in (stack.redis, stack.kafka):
        if server.process is None:  # a test failed while it had the server stopped
            server.start()
    created = Deployment(stack, tmp_path)
    yield created
    created.close()
    for log in tmp_path.glob("*.log"):
        print(log.read_text())


@pytest.fixture(scope="session")
def schema_registry(tmp_path_factory):
    from tests.support.schema_registry import open_schema_registry

    with open_schema_registry(tmp_path_factory.mktemp("schema-registry")) as server:
        yield server


@pytest.fixture
def registry_proxy(schema_registry):
    from tests.support.schema_registry import RegistryProxy

    with RegistryProxy(schema_registry.url) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def parse_command():
    """Return a parser that raises unless `slugline` accepts the arguments. It runs nothing."""
    import typer

    from slugline.cli import app

    commands = typer.main.get_command(app).commands
    return lambda name, *arguments: commands[name].make_context(name, list(arguments)).params


@pytest.fixture(scope="session")
def build_model_once(tmp_path_factory):
    """Return a function that returns the model directory `name`, which tests must not modify.

    The first process of a test run to request it calls `build(directory, *arguments, **options)`,
    and the others wait for that.
    """
    run_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_directory = run_directory.parent
    (run_directory / "models").mkdir(exist_ok=True)

    def build_once(name, build, *arguments, **options):
        directory = run_directory / "models" / name
        with FileLock(directory.with_name(f"{name}.build-lock")):
            if not directory.exists():
                build(directory, *arguments, **options)
        return directory

    return build_once


@pytest.fixture(scope="session")
def backbone(build_model_once):
    return build_model_once("backbone", save_tiny_model)


@pytest.fixture(scope="session")
def ngram_model(build_model_once):
    return build_model_once("ngram", train_checkpoint, make_headlines(600), "ngram")


@pytest.fixture(scope="session")
def two_label_model(build_model_once):
    rows = make_headlines(200, labels=["sports", "finance"])
    return build_model_once("two", train_checkpoint, rows, "ngram")


@pytest.fixture(scope="session")
def transformer_model(build_model_once, backbone):
    rows = make_headlines(600)
    return build_model_once("transformer", train_checkpoint, rows, "transformer", backbone=backbone)


@pytest.fixture(scope="session")
def cascade_model(build_model_once, backbone):
    rows, dev = make_headlines(1500, noise=0.3), make_headlines(5000, seed=1, noise=0.3)
    return build_model_once(
        "cascade", train_checkpoint, rows, "default", backbone=backbone, dev=dev
    )


@pytest.fixture(scope="session")
def multi_label_model(build_model_once):
    return build_model_once("multi", train_checkpoint, make_multi_label_headlines(600), "ngram")


@pytest.fixture(scope="session")
def method_model(build_model_once, backbone):
    rows = make_headlines(600)
    return lambda method: build_model_once(
        f"method-{method}", train_method_checkpoint, rows, method, backbone
    )
