"""`save` and `load`: the ZIP archive that stores a model."""

import json
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import IO, Any
from uuid import uuid4
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from convexlearn.errors import TooLargeError
from convexlearn.persistence.encoding import Encoder, decode_value
from convexlearn.persistence.schema import deserialize_model, serialize_model

FORMAT, VERSION = "convexlearn model", 2
#: `load` decompresses at most SIZE_ALLOWANCE + MAX_COMPRESSION_RATIO * (file size) bytes.
SIZE_ALLOWANCE, MAX_COMPRESSION_RATIO = 16 << 20, 20


def save(model: Any, file: str | os.PathLike[str] | IO[bytes]) -> None:
    """Write a fitted model as a ZIP archive of JSON and NumPy arrays, which later releases can `load`.

    A constraint or penalty that is your own Python function is not stored. The loaded model predicts
    without it, and its `fit` raises until `set_params` restores the function.

    Parameters
    ----------
    model : estimator
        One of this package's learners, fitted.
    file : path or binary file object
        A path is written atomically: on failure, an existing file is unchanged.

    Raises
    ------
    ValueError
        If the model is not fitted, has a callable kernel or a parameter that cannot be stored exactly, or is
        of another class, such as your own subclass.

    Examples
    --------
    >>> import io, convexlearn as cl
    >>> file = io.BytesIO()
    >>> cl.save(cl.SVC().fit([[0], [1]], ["no", "yes"]), file)
    >>> cl.load(io.BytesIO(file.getvalue())).predict([[0.9]]).tolist()
    ['yes']
    """
    encoder = Encoder()
    document = serialize_model(model, encoder.encode)
    text = json.dumps({"format": FORMAT, "version": encoder.version} | document, allow_nan=False)
    with _open_atomically(file) as stream, ZipFile(stream, "w") as archive:
        # A ZipInfo has a fixed timestamp, so the output is reproducible.
        archive.writestr(ZipInfo("model.json"), text)
        for index, array in enumerate(encoder.arrays):
            with archive.open(ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextmanager
def _open_atomically(file: Any) -> Iterator[IO[bytes]]:
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    target = Path(file).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{file} is not a regular file, so it cannot be replaced. Pass a file path.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{file} cannot be written, because its directory does not exist.")
    temporary_path = target.with_name(f".convexlearn-{uuid4().hex}.tmp")
    try:
        with temporary_path.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def load(file: str | os.PathLike[str] | IO[bytes]) -> Any:
    """Read a model that `save` wrote, with its predictions, labels, feature names and certificate.

    No code in the file is executed. The certificate is the stored one: `check_kkt` recomputes it from the data.

    Parameters
    ----------
    file : path or binary file object

    Raises
    ------
    ValueError
        If the file is truncated, corrupted, not a model, or in the format of a newer release.
    TooLargeError
        If it would decompress to more than 16 MiB plus 20 times its own size. `save` does not compress,
        so its files never exceed this limit.
    """
    with open(file, "rb") if isinstance(file, str | os.PathLike) else BytesIO(file.read()) as stream:
        file_size = stream.seek(0, os.SEEK_END)
        with _convert_errors("The file is not a convexlearn model, or is truncated or corrupted"):
            archive = ZipFile(stream)
            _check_uncompressed_size(archive, file_size)
            document = json.loads(_read_member(archive, "model.json"))
            version = document["version"]
            if document["format"] != FORMAT or type(version) is not int or version < 1:
                raise ValueError("model.json has an unknown format or version")
        if version > VERSION:
            raise ValueError(
                f"The file has format version {version}, but this release reads versions up to {VERSION}. "
                "Upgrade convexlearn."
            )
        with _convert_errors("The model file is corrupted"):
            read_array = cache(partial(_read_array, archive))
            return deserialize_model(document, partial(decode_value, read_array=read_array))


def _check_uncompressed_size(archive: ZipFile, file_size: int) -> None:
    total_size = sum(member.file_size for member in archive.infolist())
    limit = SIZE_ALLOWANCE + MAX_COMPRESSION_RATIO * file_size
    if total_size > limit:
        raise TooLargeError(
            f"The file has {file_size:,} bytes and would decompress to {total_size:,}, which exceeds the limit "
            f"of {limit:,} ({SIZE_ALLOWANCE >> 20} MiB plus {MAX_COMPRESSION_RATIO} times the file size). "
            "If you trust it, repack the ZIP archive without compression, as cl.save writes it."
        )


def _read_member(archive: ZipFile, name: str) -> bytes:
    """Read one member and verify its CRC, without decompressing more than its declared size."""
    member = archive.getinfo(name)
    # zipfile bounds the output of these two methods only, and only if `read` is given a size.
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed by a method other than deflate")
    with archive.open(member) as stream:
        return stream.read(member.file_size)


def _read_array(archive: ZipFile, index: int) -> Any:
    content = _read_member(archive, f"{index}.npy")
    stream = BytesIO(content)
    # np.load allocates the shape in the header before it reads any data.
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if math.prod(shape) * dtype.itemsize > len(content):
        raise ValueError(f"{index}.npy declares the shape {shape}, but has only {len(content):,} bytes")
    return np.load(BytesIO(content), allow_pickle=False)


@contextmanager
def _convert_errors(message: str) -> Iterator[None]:
    """Raise `ValueError` for a corrupted file, on which zipfile, json and NumPy raise many exception types."""
    try:
        yield
    except MemoryError, ImportError:
        raise
    except Exception as error:
        raise ValueError(
            f"{message} ({type(error).__name__}: {error}). Save it again with cl.save."
        ) from error
