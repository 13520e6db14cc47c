"""Writes the small datasets that these tests read. Each has COUNT samples."""

import hashlib
import io
import json
import tarfile
import zipfile

import numpy as np

from harness import backdate, write_blobs

COUNT = 192
SHARDS = 24
ROW = 1 << 16


def scrambled(i):
    """A name that no rule derives from the index."""
    return hashlib.md5(b"%d" % i).hexdigest()


def write(root):
    write_blobs(root / "blobs", COUNT)
    write_blobs(root / "validation", COUNT // 2)
    for part in _small_files, _containers, _shards:
        part(root, np.random.default_rng(0))
    return backdate(root)


def write_thousand(root):
    """So many files that neither a small cache nor a guess at their neighbours can serve a job."""
    draw = np.random.default_rng(0)
    for i in range(1000):
        _put(root / f"samples/{scrambled(i)}.bin", draw.bytes(1000 + i))
        _put(root / f"labels/{scrambled(i)}.txt", b"%d" % i)
        _put(root / f"clips/{i // 20:02d}/frame_{i % 20:03d}.bin", draw.bytes(1000))
        _put(root / f"numbered/item_{i:05d}.bin", draw.bytes(1000))
    for i in range(4):
        np.save(root / f"volume{i}.npy", draw.integers(256, size=(384, ROW), dtype=np.uint8))
    return backdate(root)


def _put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _encoded(save, *arguments, **options):
    out = io.BytesIO()
    save(out, *arguments, **options)
    return out.getvalue()


def _image(draw, size=(16, 16), form="png"):
    from PIL import Image

    return _encoded(Image.fromarray(draw.integers(256, size=(*size, 3), dtype=np.uint8)).save, form)


def _small_files(root, draw):
    import h5py

    for folder in "links", "h5":
        (root / folder).mkdir()
    for i in range(COUNT):
        size = 16 + i % 13, 16 + i % 7
        _put(root / f"images/{i % 4}/{i:04d}.png", _image(draw, size))
        _put(root / f"masks/{i:04d}_mask.png", _image(draw, size))
        _put(root / f"arrays/{scrambled(i)}.npy", _encoded(np.save, draw.random(size)))
        _put(root / f"notes/{i:04d}.json", json.dumps({"array": scrambled(i), "blob": f"{i:05d}.bin"}).encode())
        _put(root / f"mixed/{i}.{('png', 'jpeg', 'bmp')[i % 3]}", _image(draw, form=("png", "jpeg", "bmp")[i % 3]))
        _put(root / f"odd names/ümlaut 猫 {i}\udcff.dat", draw.bytes(64))
        (root / f"links/{scrambled(i)}.bin").symlink_to(f"../blobs/{i:05d}.bin")
        if i % 3 == 0:
            _put(root / f"labels/{i:04d}.txt", b"%d" % i)
        for frame in range(2 + i % 4) if i < COUNT // 2 else ():
            _put(root / f"clips/{i}/frame_{frame:03d}.png", _image(draw))
        with h5py.File(root / f"h5/{i}.h5", "w") as file:
            file[f"sample{i}"] = draw.random(64)


def _containers(root, draw):
    import h5py
    import lmdb
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = draw.integers(256, size=(COUNT, ROW), dtype=np.uint8)
    (folder := root / "containers").mkdir()
    np.save(folder / "rows.npy", rows)
    with h5py.File(folder / "rows.h5", "w") as file:
        file["rows"] = rows
    with h5py.File(folder / "chunks.h5", "w") as file:
        file.create_dataset("rows", data=rows, chunks=(1, ROW), compression="gzip", compression_opts=1)
    with lmdb.open(str(folder / "rows.lmdb"), map_size=1 << 26) as env, env.begin(write=True) as change:
        for i, row in enumerate(rows):
            change.put(b"%d" % i, row.tobytes())
    table = pa.table({"row": pa.array([row.tobytes() for row in rows], pa.binary(ROW))})
    with pa.ipc.new_file(folder / "rows.arrow", table.schema) as writer:
        writer.write_table(table)
    ragged = pa.table({"row": [row[: ROW - 7 * i].tobytes() for i, row in enumerate(rows)]})
    with pa.ipc.new_stream(folder / "ragged.arrow", ragged.schema) as writer:
        writer.write_table(ragged, max_chunksize=50)
    for number in range(4):
        _put(root / "stacks" / f"{number:05d}.bin", np.roll(np.tile(rows, (3, 1)), number * 1001).tobytes())
    pq.write_table(table, folder / "rows.parquet", row_group_size=1, compression="none")
    with zipfile.ZipFile(folder / "rows.zip", "w") as archive:
        for i, row in enumerate(rows):
            archive.writestr(str(i), row.tobytes())


def _shards(root, draw):
    import pyarrow as pa
    import pyarrow.parquet as pq

    (folder := root / "shards").mkdir()
    each = COUNT // SHARDS
    for shard in range(SHARDS):
        with tarfile.open(folder / f"{shard:02d}.tar", "w") as tar:
            for i in range(shard * each, (shard + 1) * each):
                for suffix, content in ("png", _image(draw, (64, 64))), ("cls", b"%d" % i):
                    member = tarfile.TarInfo(f"{i}.{suffix}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
        np.savez(folder / f"{shard:02d}.npz", rows=draw.random((each, 1 << 14 if shard % 8 else 64)))
        pq.write_table(pa.table({"x": draw.random(each)}), folder / f"{shard:02d}.parquet")
