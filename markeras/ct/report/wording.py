"""How the pages name patients, series and images, and write numbers."""

from markeras.ct.report.evidence import Record


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def patient_name(record: Record) -> str:
    """DICOM parts a name with carets, family name first, and its spellings in other scripts with equals signs."""
    spellings = (spelling.partition("^") for spelling in record["patient_name"].split("="))
    names = (filter(None, [family, " ".join(rest.replace("^", " ").split())]) for family, _, rest in spellings)
    return " / ".join(filter(None, map(", ".join, names)))


def patient(record: Record) -> str:
    """A volume's file has its path in place of an ID."""
    known_as = f"ID {record['patient_id'] or 'not given'}" if record["series_uid"] else record["patient_id"]
    return " · ".join(filter(None, [patient_name(record), known_as]))


def series(record: Record) -> str:
    number, part = record["number"] and f"Series {record['number']}", record["part"] and f"part {record['part']}"
    return " · ".join(filter(None, [number, record["description"], part])) or "A series without a description"


def image(record: Record, index: int) -> str:
    """A slice by the number that other programs show for it."""
    one = record["slices"][index]
    if not record["series_uid"]:
        phase = f" of phase {one['phase'] + 1}" if record["slices"][-1]["phase"] else ""
        return f"slice {one['frame'] + 1}{phase}"
    if not one["output_image"]:
        return f"file CT{index + 1:05}.dcm"
    source = one["image"] if one["frame"] is None else f"frame {one['frame'] + 1}"
    renumbered = f" ({source} in the source)" if source not in (None, one["output_image"]) else ""
    return f"image {one['output_image']}{renumbered}"


def volume(mm3: float | None) -> str:
    if mm3 is None:
        return "unknown"
    return f"{mm3 / 1000:,.{3 if mm3 < 100 else 2 if mm3 < 10_000 else 1}f} cm³"


def changed(record: Record) -> str:
    return f"{record['slices_changed']:,} of {count(len(record['slices']), 'slice')}"
