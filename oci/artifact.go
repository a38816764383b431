package oci

const imageConfigType = "application/vnd.gondolin.image.config.v1+json"
