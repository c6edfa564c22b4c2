from machmeter.core.errors import *  # a released import path
