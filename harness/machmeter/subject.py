from machmeter.implementations.subject import *  # a released import path
