from machmeter.timing.measure import *  # a released import path
