# Two servers for Metal3. Applying this boots each into an inspection ramdisk. A host is erased when a machine claims it.
# `up` reads the BMC credentials from the environment, so they are not in this file.
apiVersion: v1
kind: Secret
metadata:
  name: bmc
stringData:
  username: "${BMC_USERNAME}"
  password: "${BMC_PASSWORD}"
---
apiVersion: metal3.io/v1alpha1
kind: BareMetalHost
metadata:
  name: rack-1
spec:
  # Powered off until a machine claims it.
  online: false
  bootMACAddress: "52:54:00:00:00:01"
  bmc:
    # Virtual media needs no PXE. The path is an entry of the BMC's /redfish/v1/Systems.
    address: redfish-virtualmedia://bmc-1.example/redfish/v1/Systems/1
    credentialsName: bmc
    # Accepts the BMC's factory certificate.
    disableCertificateVerification: true
  # The disk to write the image to. The default is /dev/sda.
  rootDeviceHints:
    deviceName: /dev/nvme0n1
---
apiVersion: metal3.io/v1alpha1
kind: BareMetalHost
metadata:
  name: rack-2
spec:
  online: false
  bootMACAddress: "52:54:00:00:00:02"
  bmc:
    # IPMI boots from the network, so Ironic needs DHCP and iPXE.
    address: ipmi://bmc-2.example
    credentialsName: bmc
