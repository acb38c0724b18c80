"""Whether an export's folder holds what its manifest says: the shards, and their tokenizer."""

from compressor import storage
from compressor.coding import codebooks
from compressor.errors import require
from compressor.exporting.export_folder import ExportFolder, Work
from compressor.outputs.layout import SPLITS
from compressor.recipes import recipe_folder
from compressor.recipes.recipe_folder import CONFIG, LOADER, STOCK, TEMPLATE
from compressor.settings import default_pack_bits
from compressor.tokenizing import tokenizer_folder
from compressor.tokenizing.tokenizer import Tokenizer


def verify(folder: ExportFolder) -> Work:
    """Returns the work of all its processes."""
    whole = folder.whole()
    folder.check(whole, thorough=True)
    listed = {name for shard in whole.shards for name in shard.files}
    places = {*SPLITS, *(name.rpartition("/")[0] for name in listed)}
    found = {
        f"{place}/{name}" for place in places for name in storage.names_in(folder.path / place)
    }
    # Readers keep indexes of their own beside shards, so only more shards are a fault.
    suffixes = {name.rpartition(".")[2] for name in listed}
    extra = sorted(name for name in found - listed if name.rpartition(".")[2] in suffixes)
    require(not extra, f"{folder.path} has shards that its manifest lacks: {', '.join(extra[:20])}")
    check_tokenizer(folder, whole)
    return whole


def check_tokenizer(folder: ExportFolder, work: Work) -> None:
    """Refuse a tokenizer that gives other ids than the export has. Checksums would not do, since
    users edit its config and chat template."""
    path, settings = folder.path, work.job.settings
    if "recipe" not in settings:  # its shards hold text
        return
    remedy = "; to mend it, call Tokenizer.load(RECIPE).save(FOLDER, overwrite=True)"
    for name in (recipe_folder.FILE_NAME, codebooks.FILE_NAME, CONFIG):
        require((path / name).is_file(), f"{path / name} is missing{remedy}")
    another = f"the tokenizer in {path} is not the one that made its ids{remedy}"
    require(recipe_folder.read(path, str(path)).fingerprint == settings["recipe"], another)
    tokenizer = Tokenizer.load(path if folder.is_local else str(path), device="cpu")
    codec, stock = tokenizer.codec, tokenizer_folder.stock_json(tokenizer)
    require(tokenizer.vocab_size == settings["vocab_size"], another)
    require(
        codec.pack_bits == settings.get("pack_bits", default_pack_bits(codec.bits)),
        f"the ids in {path} ignore its tokenizer's pack_bits; export again, to another folder",
    )
    expected = [LOADER, TEMPLATE] if codec.usage.needs_our_class else [TEMPLATE]
    if stock is not None:
        expected.append(STOCK)
    for name in expected:
        require((path / name).is_file(), f"{path / name} is missing{remedy}")
    stored = storage.read_if_there(path / STOCK)
    require(_model_of(stored) == _model_of(stock), f"{path / STOCK} gives other ids{remedy}")


def _model_of(stock: str | bytes | None) -> object:
    """What decides the ids, or the file itself if it is damaged or missing."""
    try:
        return tokenizer_folder.vocabulary_hash(stock or "")
    except (ValueError, KeyError, TypeError):
        return stock
