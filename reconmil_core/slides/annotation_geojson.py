"""QuPath's GeoJSON, of every version. Coordinates here count from the corner of the bounds."""

import colorsys
import json
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import shapely

from reconmil_core.slides.annotation_shapes import (
    UNCLASSIFIED,
    Area,
    Outliner,
    Region,
    tidy_name,
)

_WITHOUT_AREA = {"Point", "MultiPoint", "LineString", "MultiLineString"}
_COMPUTED_KINDS = {"cell", "detection", "tile", "tmacore", "root"}


def parse_geojson(content: bytes) -> list[Region]:
    """Raises ValueError with the cause."""
    outliner = Outliner()
    try:
        features = list(_features(json.loads(content)))
        # An export of "all objects" holds the cells within each outline too.
        drawn = [feature for feature in features if not _is_computed(feature)]
        for chosen in (drawn, features):
            regions = [Region(_name(one), _area(one.get("geometry"), outliner)) for one in chosen]
            if any(not region.polygon.is_empty for region in regions):
                break
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("it is JSON, but not laid out as GeoJSON") from error
    return regions


def format_geojson(regions: Sequence[Region]) -> bytes:
    features = [
        {
            "type": "Feature",
            "geometry": _geometry(region.polygon),
            # `json` escapes names to ASCII, which reads the same in any default encoding.
            "properties": msgspec.Raw(
                json.dumps({"objectType": "annotation", **_classification(region.name)})
            ),
        }
        for region in regions
    ]
    return msgspec.json.encode({"type": "FeatureCollection", "features": features})


def _geometry(area: Area) -> dict:
    """Encoded ring by ring, since a review saves after every stroke and vertices can be many."""
    parts = [
        [
            msgspec.Raw(msgspec.json.encode(shapely.get_coordinates(ring).tolist()))
            for ring in shapely.get_rings(part)
        ]
        for part in shapely.get_parts(area)
    ]
    is_single = isinstance(area, shapely.Polygon)
    return {"type": area.geom_type, "coordinates": parts[0] if is_single else parts}


def _features(node: Any) -> Iterator[dict]:
    if isinstance(node, list):
        for item in node:
            yield from _features(item)
    elif node["type"] == "FeatureCollection":
        yield from _features(node["features"])
    else:
        yield node if node["type"] == "Feature" else {"geometry": node}


def _is_computed(feature: dict) -> bool:
    properties = feature.get("properties") or {}
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    return str(kind).lower().removeprefix("path").removesuffix("object") in _COMPUTED_KINDS


def _name(feature: dict) -> str:
    properties = feature.get("properties") or {}
    name = properties.get("classification")
    if isinstance(name, dict):
        name = name.get("name", name.get("names"))
    if isinstance(name, list):
        name = ": ".join(map(tidy_name, name))
    return tidy_name(name) or tidy_name(properties.get("name")) or UNCLASSIFIED


def _area(geometry: dict | None, outliner: Outliner) -> Area:
    if geometry is None or geometry["type"] in _WITHOUT_AREA:
        return shapely.Polygon()
    if geometry["type"] == "Polygon":
        return outliner.polygon(geometry["coordinates"])
    if geometry["type"] == "MultiPolygon":
        parts = [outliner.polygon(rings) for rings in geometry["coordinates"]]
    elif geometry["type"] == "GeometryCollection":
        parts = [_area(member, outliner) for member in geometry["geometries"]]
    else:
        raise ValueError(f"{geometry['type']!r:.80} is not a kind of GeoJSON geometry")
    whole = shapely.MultiPolygon(list(shapely.get_parts(parts)) if parts else None)
    return whole if whole.is_valid else shapely.union_all(parts)


def _classification(name: str) -> dict:
    if name == UNCLASSIFIED:
        return {}
    # QuPath cannot read a class without a colour; a name keeps its colour from file to file.
    hue = zlib.crc32(name.encode()) % 360 / 360
    colour = [round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.8, 0.8)]
    return {"classification": {"name": name, "color": colour}}
