"""Image files: `reading` turns bytes into pixels, and `writing` turns pixels into bytes."""
