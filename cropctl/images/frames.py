# STUB
from cropctl.images.pillow import count_frames as count_frames
