from machmeter.runner.ceilings import *  # a released import path
