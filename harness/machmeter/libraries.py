from machmeter.implementations.libraries import *  # a released import path
