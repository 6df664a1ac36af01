"""The order in which the test files are handed to pytest-xdist's processes."""

from collections import defaultdict

# Their longer files take a minute or more.
SLOW_DIRECTORIES = {"compatibility", "deploy", "local", "services", "classifier", "cli", "trainer"}


def compute_sort_keys(paths):
    """Return a sort key for each of the test files `paths`, which are relative to `tests`.

    The slow directories come first, so that no process starts a long file when the others are about
    to finish. They are interleaved, so that training uses the cores while a service's test waits.
    """
    paths_by_directory = defaultdict(list)
    for path in sorted(paths, reverse=True):  # the longest are test_worker.py and test_training.py
        paths_by_directory[path.parts[0]].append(path)
    return {
        path: (directory not in SLOW_DIRECTORIES, index / len(directory_paths), path)
        for directory, directory_paths in paths_by_directory.items()
        for index, path in enumerate(directory_paths)
    }
