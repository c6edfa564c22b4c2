from machmeter.results.compare import *  # a released import path
