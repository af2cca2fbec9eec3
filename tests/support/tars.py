import io
import tarfile


def tar(path, members, **options):
    """Of pairs of a name and bytes."""
    with tarfile.open(path, **{"mode": "w"} | options) as archive:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path
