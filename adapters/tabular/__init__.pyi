from .adapter import Tabular as Tabular
from .models import MLP as MLP
