# STUB
from cropctl.sources.image_table import read_table as read_table
