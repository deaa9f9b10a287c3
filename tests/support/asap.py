"""Writes the XML of ASAP, as that program saves it."""

import shapely


def annotation(group, shape, kind="Polygon"):
    """`shape` is a shapely geometry, of which a polygon gives its outline."""
    is_polygon = isinstance(shape, shapely.Polygon)
    points = shape.exterior.coords[:-1] if is_polygon else shapely.get_coordinates(shape).tolist()
    rows = [f'<Coordinate Order="{order}" X="{x}" Y="{y}" />\n' for order, (x, y) in enumerate(points)]
    return (
        f'<Annotation Name="Annotation 0" Type="{kind}" PartOfGroup="{group}" Color="#F4FA58">\n'
        f"<Coordinates>\n{''.join(rows)}</Coordinates>\n</Annotation>\n"
    )


def asap(*annotations):
    return (
        f'<?xml version="1.0"?>\n<ASAP_Annotations>\n<Annotations>\n{"".join(annotations)}</Annotations>\n'
        "<AnnotationGroups />\n</ASAP_Annotations>\n"
    )
