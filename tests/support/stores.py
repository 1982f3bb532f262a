"""Array stores for tests."""

from hubel.data.array_store import ArrayStore


def create_store(rows):
    """Return an `ArrayStore` with a copy of the array `rows`."""
    store = ArrayStore(len(rows), rows.shape[1:], rows.dtype)
    for index, row in enumerate(rows):
        store.write_row([index], row.tobytes())
    return store
