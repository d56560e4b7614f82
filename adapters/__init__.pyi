from .shared.manifest.adapter import ManifestAdapter as ManifestAdapter
from .shared.manifest.reading import Layout as Layout
from .shared.manifest.reading import Reading as Reading
