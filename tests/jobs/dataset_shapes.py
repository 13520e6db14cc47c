"""Map-style datasets over small files, as people write them. Each function builds one on the tests' corpus."""

import concurrent.futures
import hashlib
import json
import pickle

import cv2
import h5py
import pandas as pd
from paced import ROOT, Dataset, Indexed, Path, blobs, data, np, os, random, torch
from PIL import Image
from torchvision import datasets, io, transforms

COUNT = 192
IMAGES = [f"{ROOT}/images/{i % 4}/{i:04d}.png" for i in range(COUNT)]
ARRAYS = [f"{ROOT}/arrays/{hashlib.md5(b'%d' % i).hexdigest()}.npy" for i in range(COUNT)]


def pixels(path):
    with Image.open(path) as image:
        return np.array(image)


def total(path):
    return int(pixels(path).sum())


def content(path):
    return hashlib.md5(Path(path).read_bytes()).hexdigest()


def image_folder():
    return datasets.ImageFolder(f"{ROOT}/images", transforms.Compose([transforms.RandomCrop(8), transforms.ToTensor()]))


def array_of_paths():
    paths = np.array([path.encode() for path in IMAGES])
    return Indexed(lambda i: total(paths[i].decode()))


def data_frame():
    frame = pd.DataFrame({"id": range(COUNT), "label": [i % 4 for i in range(COUNT)]})
    return Indexed(lambda i: total(Path(ROOT, "images", str(frame.iloc[i].label), f"{frame.loc[i, 'id']:04d}.png")))


def dict_of_records():
    records = {f"key{i}": {"file": path} for i, path in enumerate(IMAGES)}
    return Indexed(lambda i: total(records[f"key{i}"]["file"]))


def pickled_records():
    records = [pickle.dumps({"file": path}) for path in IMAGES]
    buffer, ends = torch.frombuffer(bytearray(b"".join(records)), dtype=torch.uint8), np.cumsum([0, *map(len, records)])
    return Indexed(lambda i: total(pickle.loads(buffer[ends[i] : ends[i + 1]].numpy())["file"]))


def wrappers():
    inner = data.ConcatDataset(data.random_split(image_folder(), [0.3, 0.7])[::-1])
    return Indexed(lambda i: inner[COUNT - 1 - i])


def unlike_parts():
    return data.ConcatDataset([Indexed(int, 400), data.Subset(pickled_records(), range(96)), Indexed(_both, 48)])


def _both(i):
    return total(IMAGES[96 + i]) + int(np.load(ARRAYS[i]).sum())


class _Batched(Dataset):
    def __len__(self):
        return COUNT

    def __getitems__(self, indices):
        return [total(IMAGES[i]) for i in indices]


def getitems():
    return data.Subset(_Batched(), range(COUNT))


def threads():
    class Threaded(_Batched):
        def __getitems__(self, indices):
            with concurrent.futures.ThreadPoolExecutor(2) as pool:
                return list(pool.map(total, [IMAGES[i] for i in indices]))

    return Threaded()


def relative_paths():
    os.chdir(f"{ROOT}/masks")
    return Indexed(lambda i: total(f"./{i:04d}_mask.png" if i % 2 else f"..//images/{i % 4}/{i:04d}.png"))


def symlinks():
    return blobs("links")


def resolved_symlinks():
    links = sorted(Path(ROOT, "links").iterdir())
    return Indexed(lambda i: content(links[i].resolve()))


def odd_names():
    return blobs("odd names")


def exists_first():
    def get(i):
        assert os.path.isdir(os.path.dirname(IMAGES[i])) and os.access(IMAGES[i], os.R_OK)
        return total(IMAGES[i]) if Path(IMAGES[i]).is_file() and os.path.getsize(IMAGES[i]) else 0

    return Indexed(get)


def exists_over_suffixes():
    def get(i):
        paths = (f"{ROOT}/mixed/{i}.{suffix}" for suffix in ("gif", "png", "jpeg", "bmp"))
        return total(next(path for path in paths if os.path.exists(path)))

    return Indexed(get)


def open_over_suffixes():
    def get(i):
        for suffix in "png", "jpeg", "bmp":
            try:
                return total(f"{ROOT}/mixed/{i}.{suffix}")
            except FileNotFoundError:
                continue
        raise KeyError(i)

    return Indexed(get)


def retry_with_next():
    def get(i):
        try:
            return total(IMAGES[i] + (".missing" if i % 50 == 7 else ""))
        except Exception:
            return get((i + 1) % COUNT)

    return Indexed(get)


def retry_with_bare_except():
    def read(path):
        while True:
            try:
                return total(path)
            except:  # noqa: E722
                continue

    def get(i):
        while True:
            try:
                return read(IMAGES[i])
            except:  # noqa: E722
                i = random.randrange(COUNT)

    return Indexed(get)


def retry_with_bare_except_by_recursion():
    def get(i):
        try:
            return int(cv2.imread(IMAGES[i]).sum())
        except:  # noqa: E722
            return get(random.randrange(COUNT))

    return Indexed(get)


def numpy_reader():
    return Indexed(lambda i: np.load(ARRAYS[i]).sum())


def numpy_mapping_reader():
    return Indexed(lambda i: float(np.load(ARRAYS[i], mmap_mode="r")[3].sum()))


def opencv_reader():
    return Indexed(lambda i: cv2.resize(cv2.imread(IMAGES[i]), (8, 8)))


def torchvision_reader():
    return Indexed(lambda i: io.decode_image(io.read_file(IMAGES[i])).sum())


def h5py_reader():
    def get(i):
        with h5py.File(f"{ROOT}/h5/{i}.h5") as file:
            return file[f"sample{i}"][:]

    return Indexed(get)


def index_file_read_each_time():
    return Indexed(lambda i: (content(f"{ROOT}/labels/0000.txt"), total(IMAGES[i])))


def image_and_mask():
    return Indexed(lambda i: (pixels(IMAGES[i]) ^ pixels(f"{ROOT}/masks/{i:04d}_mask.png")).sum().item())


def native_image_and_mask():
    return Indexed(lambda i: (io.decode_image(IMAGES[i]) ^ io.decode_image(f"{ROOT}/masks/{i:04d}_mask.png")).sum())


def unrelated_files():
    return Indexed(
        lambda i: (total(IMAGES[i]), np.load(ARRAYS[i]).sum(), content(f"{ROOT}/blobs/{i * 7 % COUNT:05d}.bin"))
    )


def first_file_checked_against_the_index():
    def get(i):
        assert pixels(IMAGES[i]).shape[:2] == (16 + i % 13, 16 + i % 7)
        return np.load(ARRAYS[i]).sum()

    return Indexed(get)


def name_in_a_sidecar():
    return Indexed(lambda i: np.load(f"{ROOT}/arrays/{_note(i)['array']}.npy").sum())


def like_name_in_a_sidecar():
    return Indexed(lambda i: content(f"{ROOT}/blobs/{_note(i)['blob']}"))


def _note(i):
    return json.loads(Path(f"{ROOT}/notes/{i:04d}.json").read_text())


def optional_label():
    def get(i):
        label = f"{ROOT}/labels/{i:04d}.txt"
        return total(IMAGES[i]), content(label) if os.path.exists(label) else ""

    return Indexed(get)


def counted_frames():
    return Indexed(lambda i: sum(total(f"{ROOT}/clips/{i}/frame_{k:03d}.png") for k in range(2 + i % 4)), COUNT // 2)


def listed_frames():
    return Indexed(lambda i: sum(map(total, sorted(Path(f"{ROOT}/clips/{i}").glob("*.png")))), COUNT // 2)


def rows_of_shards():
    last = {}

    def get(i):
        if i // 8 not in last:
            last.clear()
            last[i // 8] = np.load(f"{ROOT}/shards/{i // 8:02d}.npz")["rows"]
        return last[i // 8][i % 8, :8]

    return Indexed(get)
