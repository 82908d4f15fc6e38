def contents(folder):
    """The bytes of every file under `folder`, by relative path."""
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
